package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// isOpen holds for a run that has not ended. The statuses are listed so that their index is used.
var isOpen = fmt.Sprintf(`status IN (%d, %d, %d, %d, %d, %d, %d)`,
	run.Queued, run.Pending, run.Running, run.Cancelling, runnerv1.RunStatus_RUN_STATUS_SLEEPING,
	runnerv1.RunStatus_RUN_STATUS_AWAITING_INPUT, runnerv1.RunStatus_RUN_STATUS_WAITING_FOR_CHILD)

// ErrRequestTaken means that another run has the request ID.
var ErrRequestTaken = errors.New("the request ID is taken")

// Create stores a new run, unless its workflow has been disabled or deleted.
func (s *Store) Create(ctx context.Context, r *run.Run, p Payloads) error {
	return s.change(ctx, func(c *change) error { return c.insert(ctx, r, p) })
}

func noRun(id string) error {
	return fault.New(fault.NotFound, "there is no run %s", id).WithHint("`trestle runs` lists them")
}

// Run reads a run.
func (s *Store) Run(ctx context.Context, org, id string) (*run.Run, error) {
	r, err := scanRun(s.db.Row(ctx, selectRun+`WHERE id = $1 AND org_id = $2`, id, org))
	return r, database.OrMissing(err, noRun(id))
}

// RunByRequest returns nil if no run has the request ID.
func (s *Store) RunByRequest(ctx context.Context, org, requestID string) (*run.Run, error) {
	r, err := scanRun(s.db.Row(ctx, selectRun+`WHERE org_id = $1 AND request_id = $2 AND request_id <> ''`, org, requestID))
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return r, err
}

// Update applies fn to a run under its lock.
func (s *Store) Update(ctx context.Context, org, id string, fn func(*run.Run) error) (r *run.Run, err error) {
	err = s.change(ctx, func(c *change) error {
		r, err = c.update(ctx, org, id, fn)
		return err
	})
	return r, err
}

// announce tells waiters of a committed change.
func (s *Store) announce(ctx context.Context, r *run.Run) {
	if len(r.NewEvents) > 0 {
		s.bus.Publish(EventsTopic(r.ID))
	}
	if !slices.ContainsFunc(r.NewEvents, func(e *runnerv1.Event) bool { return e.GetRunStatus() != nil }) {
		return
	}
	switch {
	case r.Status == run.Queued && !r.Blocked:
		s.bus.Publish(QueueTopic(r.Pool))
	case r.Ended():
		s.ended.Add(ctx, 1, metric.WithAttributes(attribute.String("status", StatusName(r.Status))))
	}
	s.bus.Publish(StatusTopic(r.ID))
}

// Renew moves the lease of a living attempt.
func (s *Store) Renew(ctx context.Context, org, id string, attempt uint32, until time.Time) error {
	n, err := s.db.WriteCount(ctx, `UPDATE runner_runs SET lease_until = $1 WHERE id = $2 AND org_id = $3 AND attempt = $4 AND lease_until <> 0`,
		until.UnixMicro(), id, org, attempt)
	if err == nil && n == 0 {
		return run.ErrAttemptEnded
	}
	return err
}

// Ref names a run.
type Ref struct{ OrgID, ID string }

func scanRef(scan database.Scan) (Ref, error) {
	var ref Ref
	err := scan(&ref.OrgID, &ref.ID)
	return ref, err
}

// Expired lists some of the runs whose lease has run out.
func (s *Store) Expired(ctx context.Context, now time.Time) ([]Ref, error) {
	return database.List(ctx, s.db.Querier, scanRef,
		`SELECT org_id, id FROM runner_runs WHERE lease_until > 0 AND lease_until < $1`+s.putOff.except(ReapLease, "id", now)+`
		ORDER BY lease_until LIMIT 1000`, now.UnixMicro())
}

// HeldWith lists the runs whose living attempt was claimed with a worker token.
func (s *Store) HeldWith(ctx context.Context, org, tokenID string) ([]Ref, error) {
	return database.List(ctx, s.db.Querier, scanRef,
		`SELECT org_id, id FROM runner_runs WHERE lease_until > 0 AND org_id = $1 AND worker_token_id = $2`, org, tokenID)
}

const maxChildren = 10_000

// CreateChild is Create under the lock of a parent whose attempt lives, so that
// the parent's end finds every child. With an earlier one, it is CreateRetry too.
func (s *Store) CreateChild(ctx context.Context, attempt uint32, child, earlier *run.Run, p Payloads) error {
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
		if err := c.insert(ctx, child, p); err != nil || earlier == nil {
			return err
		}
		return c.inherit(ctx, child, earlier)
	})
}
