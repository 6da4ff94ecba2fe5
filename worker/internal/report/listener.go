package report

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
)

// Listener queues the news that an agent takes messages, or no longer does, and returns what
// waits until its report has been answered. It lingers until then, and so leaves with the next record.
func (r *Reporter) Listener(l *runnerv1.Listener) func(context.Context) error {
	stored := make(chan struct{})
	r.enqueue(item{listener: l, size: proto.Size(l), stored: stored})
	return func(ctx context.Context) error {
		r.press(stored)
		return await(ctx, stored)
	}
}

// press makes an item urgent, if it is still in the queue.
func (r *Reporter) press(stored chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.queue, func(it item) bool { return it.stored == stored }); i >= 0 && !r.queue[i].urgent {
		r.queue[i].urgent = true
		r.pressed++
		chore.Wake(r.urgent)
	}
}
