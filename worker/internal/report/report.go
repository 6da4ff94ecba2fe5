// Package report delivers an attempt's events, journal records and outcome to the
// runner: in order, once each, and through any outage of the runner.
package report

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

const (
	maxBatchEvents = 1000
	maxBatchBytes  = 2 << 20
	maxQueueEvents = 4 * maxBatchEvents
	maxQueueBytes  = 4 * maxBatchBytes
	// linger lets events gather, so that a short run needs only one report.
	linger = 25 * time.Millisecond
	// Someone may be reading prose as it is written, so that waits only until prosePeriod after
	// the last report. It waits proseLinger at least, for a quick reply to go with its record.
	prosePeriod = 16 * time.Millisecond
	proseLinger = 3 * time.Millisecond
)

// Send makes one Report call.
type Send func(context.Context, *runnerv1.ReportRequest) error

// Reporter serves one attempt. It is safe for concurrent use.
type Reporter struct {
	mask   mask.Mask
	send   Send
	urgent chan struct{} // ends the lingering
	done   chan struct{}

	mu      sync.Mutex
	changed *sync.Cond
	queue   []item
	pressed int // how many of the queue are urgent, which ends the lingering
	bytes   int
	sent    int64
	records int64     // how many have been queued in all
	taken   time.Time // when the last report was taken from the queue
	muted   bool
	outcome *runnerv1.Outcome
	err     error // why delivery stopped
}

// item is an event, a record, a listener, or a part or a step of a transcript.
type item struct {
	event    *runnerv1.Event
	record   *runnerv1.JournalRecord
	part     *runnerv1.TranscriptPart
	step     *runnerv1.TranscriptStep
	listener *runnerv1.Listener
	size     int
	urgent   bool
	stored   chan struct{}
}

// Start returns a Reporter that delivers until ctx ends. If it has to stop
// before the outcome is delivered, it calls failed with the reason.
func Start(ctx context.Context, m mask.Mask, send Send, failed func(error)) *Reporter {
	r := &Reporter{mask: m, send: send, urgent: make(chan struct{}, 1), done: make(chan struct{})}
	r.changed = sync.NewCond(&r.mu)
	go func() {
		defer close(r.done)
		defer context.AfterFunc(ctx, func() { r.stop(context.Cause(ctx)) })()
		if err := panics.Try(ctx, func() error { return r.deliver(ctx) })(); err != nil {
			r.stop(err)
			failed(err)
		}
	}()
	return r
}

// Emit takes e and queues it, waiting while the queue is full. An event that
// comes after the outcome, or after delivery has stopped, is dropped.
func (r *Reporter) Emit(e *runnerv1.Event) {
	e.Time = timestamppb.Now()
	r.mask.Pass(e)
	r.enqueue(item{event: e, size: proto.Size(e)})
}

func (r *Reporter) enqueue(it item) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.open() && (len(r.queue) >= maxQueueEvents || r.bytes >= maxQueueBytes) {
		r.changed.Wait()
	}
	if r.open() && !r.muted {
		r.push(it)
	}
}

// AwaitRoom returns when the queue holds few bytes. Records never wait, so whoever takes in their contents should.
func (r *Reporter) AwaitRoom() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.open() && r.bytes >= maxQueueBytes {
		r.changed.Wait()
	}
}

// Records counts those that have been queued.
func (r *Reporter) Records() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.records
}

// Mute drops all further events.
func (r *Reporter) Mute() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.muted = true
}

// Record queues a record at once, and returns what waits until it is stored,
// which is no sooner than the events before it. Unless urgent, it lingers as they do.
func (r *Reporter) Record(record *runnerv1.JournalRecord, urgent bool) func(context.Context) error {
	stored := make(chan struct{})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records++
	if r.open() {
		if r.push(item{record: record, size: proto.Size(record), urgent: urgent, stored: stored}); urgent {
			r.pressed++
			chore.Wake(r.urgent)
		}
	}
	return func(ctx context.Context) error { return await(ctx, stored) }
}

func await(ctx context.Context, stored <-chan struct{}) error {
	select {
	case <-stored:
		return nil
	case <-ctx.Done(): // A failed delivery ends the attempt, and so ctx.
		return context.Cause(ctx)
	}
}

func (r *Reporter) push(it item) {
	r.queue, r.bytes = append(r.queue, it), r.bytes+it.size
	r.changed.Broadcast()
}

// Finish takes the outcome and returns once it is delivered, after every event.
func (r *Reporter) Finish(outcome *runnerv1.Outcome) error {
	r.mask.Pass(outcome)
	r.mu.Lock()
	r.outcome = outcome
	r.changed.Broadcast()
	r.mu.Unlock()
	chore.Wake(r.urgent)
	<-r.done
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

// Abandon reports only an outcome, after Finish has failed.
func (r *Reporter) Abandon(ctx context.Context, outcome *runnerv1.Outcome) error {
	r.mask.Pass(outcome)
	return rpc.Retry(ctx, func() error {
		return r.send(ctx, &runnerv1.ReportRequest{EventsBefore: r.sent, Outcome: outcome})
	})
}

func (r *Reporter) open() bool { return r.outcome == nil && r.err == nil }

func (r *Reporter) stop(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil {
		r.err = err
	}
	r.changed.Broadcast()
}

func (r *Reporter) deliver(ctx context.Context) error {
	for {
		request, items, err := r.next()
		if err != nil {
			return err
		}
		if err := rpc.Retry(ctx, func() error { return r.send(ctx, request) }); err != nil || request.Outcome != nil {
			return err
		}
		r.sent += int64(len(request.Events))
		for _, it := range items {
			if it.stored != nil {
				close(it.stored)
			}
		}
	}
}

// next waits for news, and takes one report's worth from the queue.
func (r *Reporter) next() (*runnerv1.ReportRequest, []item, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.open() && len(r.queue) == 0 {
		r.changed.Wait()
	}
	if r.open() && r.pressed == 0 && len(r.queue) < maxBatchEvents && r.bytes < maxBatchBytes {
		delay := linger
		if first := r.queue[0].event; first.GetTextStart() != nil || first.GetTextDelta() != nil {
			delay = max(proseLinger, prosePeriod-time.Since(r.taken))
		}
		r.mu.Unlock()
		select {
		case <-r.urgent:
		case <-time.After(delay):
		}
		r.mu.Lock()
	}
	r.taken = time.Now()
	request, count, size := &runnerv1.ReportRequest{EventsBefore: r.sent}, 0, 0
	for ; count < min(len(r.queue), maxBatchEvents) && size < maxBatchBytes; count++ {
		it := r.queue[count]
		if it.urgent {
			r.pressed--
		}
		switch size += it.size; {
		case it.record != nil:
			request.Records = append(request.Records, it.record)
		case it.part != nil:
			request.TranscriptParts = append(request.TranscriptParts, it.part)
		case it.step != nil:
			request.TranscriptSteps = append(request.TranscriptSteps, it.step)
		case it.listener != nil:
			request.Listeners = append(request.Listeners, it.listener)
		default:
			request.Events = append(request.Events, it.event)
		}
	}
	items := slices.Clone(r.queue[:count])
	clear(r.queue[:count]) // Or the array would keep what has been sent.
	select {               // Or the next batch would leave early, and the record behind it wait for a second commit.
	case <-r.urgent:
	default:
	}
	r.queue, r.bytes = r.queue[count:], r.bytes-size
	if len(r.queue) == 0 {
		r.queue, request.Outcome = nil, r.outcome
	}
	r.changed.Broadcast()
	return request, items, r.err
}

// Notice is an event that tells the reader of a log what the platform did. Its code may be empty.
func Notice(code, format string, args ...any) *runnerv1.Event {
	return &runnerv1.Event{Kind: &runnerv1.Event_Notice{Notice: &runnerv1.Notice{Code: code, Text: fmt.Sprintf(format, args...)}}}
}
