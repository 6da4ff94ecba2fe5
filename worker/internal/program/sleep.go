package program

import (
	"context"
	"encoding/json"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

const maxSleep = 365 * 24 * time.Hour

// sleep serves sleep(). Its deadline is recorded, so a resumed attempt waits only for the rest.
func (p *Program) sleep(call *hostv1.Call) work {
	entry := p.Journal.Open(journal.Call{Kind: "sleep", Scope: call.GetScope(), Line: call.GetLine(), Args: call.GetSleep()})
	return p.recorded(entry, func(ctx context.Context) (*hostv1.Reply, error) {
		if err := p.Budget.Check(ctx); err != nil {
			return nil, err
		}
		ms := call.GetSleep().GetDurationMs()
		if until, ok := call.GetSleep().GetKind().(*hostv1.SleepCall_UntilMs); ok {
			ms = until.UntilMs - float64(time.Now().UnixMilli())
		}
		if ms > float64(maxSleep.Milliseconds()) {
			return nil, fault.New(fault.Validation, "a sleep may last at most 365 days").
				WithHint("use workflows.schedule() for a later time")
		}
		if ms <= 0 {
			p.overdue.awaitPlace(ctx, entry.Key())
			return &hostv1.Reply{}, nil
		}
		length := time.Duration(ms * float64(time.Millisecond))
		deadline, err := rememberTime(ctx, entry, time.Now().Add(length))
		if err != nil {
			return nil, err
		}
		reason := wait.Nap
		if length >= p.LongSleep && time.Until(deadline) > 0 {
			reason = wait.Sleep
			p.Waits.Save(ctx) // Now, as other work may keep the run from being suspended.
		}
		return &hostv1.Reply{}, p.overdue.during(ctx, entry.Key(), deadline, func() error {
			return p.Waits.Wait(ctx, reason, deadline, func() error { return wait.Until(ctx, deadline) })
		})
	})
}

// rememberTime returns the time that an earlier attempt recorded, or else records t.
func rememberTime(ctx context.Context, entry *journal.Entry, t time.Time) (time.Time, error) {
	text, _ := json.Marshal(t) // It fails only past the year 9999.
	first, err := entry.Remember(ctx, string(text))
	if err == nil {
		err = json.Unmarshal([]byte(first), &t)
	}
	return t, err
}
