package store

import (
	"context"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

const maxChildren = 10_000

// CreateChild is Create under the lock of a parent whose attempt lives, so that
// the parent's end finds every child.
func (s *Store) CreateChild(ctx context.Context, attempt uint32, child *run.Run, p Payloads) error {
	return s.change(ctx, func(c *change) error {
		_, err := c.update(ctx, child.OrgID, child.ParentID, func(parent *run.Run) error {
			if parent.Children++; parent.Children > maxChildren {
				return fault.New(fault.LimitExceeded, "the run has started %d others, which is the limit", maxChildren).WithHint("give each child more of the work")
			}
			parent.Record(&runnerv1.Event{Kind: &runnerv1.Event_ChildStarted{ChildStarted: &runnerv1.ChildStarted{RunId: child.ID, Workflow: child.Slug}}},
				time.UnixMicro(child.CreatedAt))
			return parent.Fence(attempt)
		})
		if err != nil {
			return err
		}
		return c.insert(ctx, child, p)
	})
}
