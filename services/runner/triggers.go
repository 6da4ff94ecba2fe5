package runner

import (
	"context"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/internal/platform/settings"
	"github.com/trestle-run/trestle/services/runner/internal/api"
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
	SlackURL    string
}

// Flags binds c to its flags.
func (c *TriggerConfig) Flags(f *pflag.FlagSet) {
	f.StringSliceVar(&c.NotifyAllow, "notify-allow", c.NotifyAllow, "private address `RANGES` that notifications may reach, such as 10.0.0.0/8")
	c.SlackURL = "https://slack.com/api"
	settings.URLVar(f, &c.SlackURL, "slack-url", "the base of Slack's API")
}

func (c TriggerConfig) sender(auth grpc.ClientConnInterface) (*notify.Sender, error) {
	guard, err := netguard.New("--notify-allow", c.NotifyAllow)
	return &notify.Sender{Guard: guard, Channels: authv1.NewNotificationServiceClient(auth), SlackURL: c.SlackURL}, err
}

const clockInterval = 250 * time.Millisecond

func startTriggers(ctx context.Context, chores *sync.WaitGroup, c Config, b Backends, server *api.Server) {
	rows, room := server.Store, server.Room
	kinds := []string{store.CancelChild, store.WakeParent}
	if !c.Triggers.Off {
		kinds = append(kinds, store.TriggerWorkflow, store.Notify, store.Announce, store.AnswerClick, store.UpdateMessage)
		schedules := &clock.Clock{Store: rows, Room: room, Now: time.Now, UpSince: time.Now(), Log: b.Log}
		chores.Go(func() { chore.Repeat(ctx, b.Log, "firing schedules", clockInterval, schedules.Tick) })
		chores.Go(func() {
			repeatLater(ctx, b.Log, "forgetting bursts of questions", time.Hour, func(ctx context.Context) error { return rows.ForgetBursts(ctx, time.Now()) })
		})
	}
	followups := &followup.Worker{
		Store: rows, Auth: b.Auth, Sender: server.Sender, Room: room, Answer: server.AnswerAs, PublicURL: c.PublicURL, Now: time.Now, Log: b.Log,
	}
	for _, kind := range kinds { // Apart, so that a slow receiver delays nothing else.
		chores.Go(func() {
			wake, cancel := b.Bus.Subscribe(store.FollowupTopic(kind))
			defer cancel()
			chore.RepeatOn(ctx, b.Log, "following up on runs", wake, c.Poll, func(ctx context.Context) error { return followups.Drain(ctx, kind) })
		})
	}
}
