package program

import (
	"context"
	"fmt"
	"sync"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

// timerQueue keeps the timers of a scope in the order in which they came due.
type timerQueue struct {
	// last holds, by scope, a channel that is closed when its latest timer has been answered.
	last sync.Map
}

func (q *timerQueue) join(scope string) (awaitEarlier, done func()) {
	answered := make(chan struct{})
	earlier, _ := q.last.Swap(scope, answered)
	awaitEarlier = func() {
		if earlier != nil {
			<-earlier.(chan struct{})
		}
	}
	return awaitEarlier, func() {
		close(answered)
		q.last.CompareAndDelete(scope, answered)
	}
}

// timer gives a timer's firing its place among the answers.
func (p *Program) timer(call *hostv1.Call) work {
	id := call.GetTimer()
	// A call that waits for the next attempt must not time out meanwhile.
	if p.Drain.Holding() && p.Drain.Holds(call.GetScope()) && !p.firedTimers[id] {
		return func(ctx context.Context) (*hostv1.Reply, error) { return nil, p.Drain.Hold(ctx) }
	}
	// The time that a person takes must not run out a request's timeout.
	if resolved := p.Doubts.Pending(); resolved != nil && !p.firedTimers[id] {
		return func(ctx context.Context) (*hostv1.Reply, error) {
			select {
			case <-resolved:
			case <-ctx.Done():
			}
			return &hostv1.Reply{Kind: &hostv1.Reply_Postponed{Postponed: true}}, nil
		}
	}
	entry := p.Journal.Open(journal.Call{Kind: journal.Timer, Scope: call.GetScope(), Args: new(hostv1.FreshCall), Digest: id})
	end, ended := entry.Ended()
	awaitEarlier, done := func() {}, func() {}
	if !ended && !p.overdue.has(id) {
		awaitEarlier, done = p.dueTimers.join(call.GetScope())
	}
	return func(ctx context.Context) (*hostv1.Reply, error) {
		awaitEarlier()
		defer done()
		p.servers.awaitOnce(ctx, end.GetEnd().GetOutcome().GetPorts())
		return entry.Do(ctx, func(ctx context.Context) (*hostv1.Reply, error) {
			p.overdue.awaitPlace(ctx, id)
			entry.IfRoom()
			entry.Conclude(&journalv1.Outcome{Timer: id, Ports: p.servers.portsSometimes()})
			return new(hostv1.Reply), nil
		})
	}
}

// fresh runs a function in every attempt. Only the place of its end among the answers is kept.
func (p *Program) fresh(call *hostv1.Call) work {
	entry := p.Journal.Open(journal.Call{Kind: journal.Fresh, Scope: call.GetScope(), Args: call.GetFresh()})
	run := func(ctx context.Context) (*hostv1.Reply, error) {
		defer p.Drain.Begin()()
		p.stopServersBefore(entry)
		// No call that it makes matches one of another attempt.
		scope := entry.Key() + "/" + journal.Hash(p.Assignment.GetRunId(), fmt.Sprint(p.Assignment.GetAttempt()))
		_, err := p.callBack(ctx, &hostv1.ToolCall{CallId: call.GetId(), Scope: scope})()
		return new(hostv1.Reply), err
	}
	return func(ctx context.Context) (*hostv1.Reply, error) {
		defer entry.Close()
		if _, ended := entry.Ended(); ended {
			return entry.Again(ctx, run)
		}
		return entry.Do(ctx, func(ctx context.Context) (*hostv1.Reply, error) {
			entry.IfRoom()
			entry.Start(new(journalv1.Started), false)
			return run(ctx)
		})
	}
}
