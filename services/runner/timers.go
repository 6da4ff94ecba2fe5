package runner

import (
	"context"
	"sync"
	"time"

	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// startTimers starts the jobs that move runs on when their time has come.
func startTimers(ctx context.Context, chores *sync.WaitGroup, c Config, b Backends, rows *store.Store) {
	every := min(c.Poll, time.Second)
	for name, job := range map[string]func(context.Context) error{
		"waking parked runs": func(ctx context.Context) error { return rows.WakeDue(ctx, time.Now()) },
		"timing runs out":    func(ctx context.Context) error { return rows.TimeOutDue(ctx, time.Now()) },
		"keeping rates":      func(ctx context.Context) error { return rows.KeepRates(ctx, every) },
	} {
		chores.Go(func() { chore.Repeat(ctx, b.Log, name, every, job) })
	}
}
