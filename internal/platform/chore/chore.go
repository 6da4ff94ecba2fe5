// Package chore runs a service's background work. A chore is idempotent, so
// every replica may run it, and a process may end in the middle of it.
package chore

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"
)

// Repeat does a chore at once, which a short-lived process needs, and then at
// intervals until ctx ends. It logs only the first of its failures in a row.
// A panic is such a failure.
func Repeat(ctx context.Context, log *slog.Logger, name string, every time.Duration, chore func(context.Context) error) {
	RepeatOn(ctx, log, name, nil, every, chore)
}

// RepeatOn is Repeat that also does the chore whenever it is woken.
func RepeatOn(ctx context.Context, log *slog.Logger, name string, wake <-chan struct{}, every time.Duration, chore func(context.Context) error) {
	for failing := false; ; {
		err := Recover(func() error { return chore(ctx) })
		if err != nil && !failing && ctx.Err() == nil {
			log.Warn(name+" failed, and will be tried again", "error", err)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-time.After(every):
		}
	}
}

// Recover calls work, and returns a panic in it as an error that has the stack.
func Recover(work func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
	}()
	return work()
}

// Wake signals on a channel with room for one, unless a signal waits there already.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Pause reports whether d passed before ctx ended.
func Pause(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err() == nil
}
