package runner

import (
	"context"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/services/runner/internal/clock"
	"github.com/trestle-run/trestle/services/runner/internal/followup"
	"github.com/trestle-run/trestle/services/runner/internal/notify"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// TriggerConfig is about what the runner does of its own accord.
type TriggerConfig struct {
	// Off leaves schedules, workflow_run triggers and notifications to a server.
	Off bool
	// NotifyAllow, if set before Flags, is that flag's default.
	NotifyAllow []string
}

// Flags binds c to its flags.
func (c *TriggerConfig) Flags(f *pflag.FlagSet) {
	f.StringSliceVar(&c.NotifyAllow, "notify-allow", c.NotifyAllow, "private address `RANGES` that notifications may reach, such as 10.0.0.0/8")
}

func (c TriggerConfig) sender() (*notify.Sender, error) {
	guard, err := netguard.New("--notify-allow", c.NotifyAllow)
	return &notify.Sender{Guard: guard}, err
}

const clockInterval = 250 * time.Millisecond

func startTriggers(ctx context.Context, chores *sync.WaitGroup, c Config, b Backends, rows *store.Store, room func(string) error, sender *notify.Sender) {
	kinds := []string{store.CancelChild}
	if !c.Triggers.Off {
		kinds = append(kinds, store.TriggerWorkflow, store.Notify)
		schedules := &clock.Clock{Store: rows, Room: room, Now: time.Now, UpSince: time.Now(), Log: b.Log}
		chores.Go(func() { chore.Repeat(ctx, b.Log, "firing schedules", clockInterval, schedules.Tick) })
	}
	followups := &followup.Worker{Store: rows, Auth: b.Auth, Sender: sender, Room: room, Now: time.Now, Log: b.Log}
	for _, kind := range kinds { // Apart, so that a slow receiver delays nothing else.
		chores.Go(func() {
			wake, cancel := b.Bus.Subscribe(store.FollowupTopic(kind))
			defer cancel()
			chore.RepeatOn(ctx, b.Log, "following up on runs", wake, c.Poll, func(ctx context.Context) error { return followups.Drain(ctx, kind) })
		})
	}
}
