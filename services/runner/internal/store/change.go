package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// change is a transaction on runs. It remembers whom to wake once it commits.
type change struct {
	database.Querier
	s      *Store
	runs   []*run.Run
	topics []string
	// gaps holds the runs that have left a line; see noteGap.
	gaps []*run.Run
}

func (s *Store) change(ctx context.Context, fn func(*change) error) error {
	c := &change{s: s}
	err := s.db.Tx(ctx, func(tx database.Querier) error {
		c.Querier = tx
		return fn(c)
	})
	if err != nil {
		return err
	}
	for _, r := range c.runs {
		s.announce(ctx, r)
	}
	for _, topic := range c.topics {
		s.bus.Publish(topic)
	}
	for _, r := range c.gaps {
		if err := s.closeGap(ctx, r); err != nil {
			s.Log.WarnContext(ctx, "the runs behind a cancelled one were not admitted", "run", r.ID, "error", err)
		}
	}
	return nil
}

// undoable runs fn, and undoes what it did if it fails or panics, so that the
// transaction can go on.
func (c *change) undoable(ctx context.Context, fn func() error) error {
	if err := c.Exec(ctx, `SAVEPOINT step`); err != nil {
		return brokenTransaction(err)
	}
	runs, topics := len(c.runs), len(c.topics)
	failure := chore.Recover(fn)
	if failure != nil {
		c.runs, c.topics = c.runs[:runs], c.topics[:topics]
		if err := c.Exec(ctx, `ROLLBACK TO SAVEPOINT step`); err != nil {
			return brokenTransaction(errors.Join(failure, err))
		}
	}
	if err := c.Exec(ctx, `RELEASE SAVEPOINT step`); err != nil {
		return brokenTransaction(err)
	}
	return failure
}

// brokenTransaction counts as an outage, since no later step could succeed either.
func brokenTransaction(cause error) error {
	return fmt.Errorf("%w: %w", fault.New(fault.Unavailable, "the database ended a transaction").WithHint("try again"), cause)
}

// changeRun is a change that begins by locking one run, which fn may change too.
func (s *Store) changeRun(ctx context.Context, org, id string, fn func(*change, *run.Run) error) error {
	return s.change(ctx, func(c *change) error {
		_, err := c.update(ctx, org, id, func(r *run.Run) error { return fn(c, r) })
		return err
	})
}

// insert stores a new run, unless its workflow has been disabled or deleted, or its environment closed.
func (c *change) insert(ctx context.Context, r *run.Run, p Payloads) error {
	enabled, err := database.Column[bool](c.Row(ctx, `SELECT enabled FROM runner_workflows WHERE id = $1`+c.s.db.ForShare(), r.WorkflowID))
	if err != nil {
		return database.OrMissing(err, noWorkflow(r.Slug))
	}
	if !enabled && r.Variant.GetReplay() == nil { // A replay has no effect, and may be how the fault is found.
		return Disabled(r.Slug)
	}
	if err := c.holdEnvironment(ctx, r); err != nil {
		return err
	}
	if err := c.addVariantPlacement(ctx, r); err != nil {
		return err
	}
	n, err := c.ExecCount(ctx, insertRun, append(originFields(r), stateFields(r)...)...)
	if err != nil {
		return err
	}
	if n == 0 {
		return ErrRequestTaken
	}
	if err := index(ctx, c.Querier, r); err != nil {
		return err
	}
	if r.HasWorkspace {
		if err := addWorkspace(ctx, c.Querier, r.Scope()); err != nil {
			return err
		}
	}
	if err := putPayload(ctx, c.Querier, r, Input, p.Input); err != nil {
		return err
	}
	if err := putPayload(ctx, c.Querier, r, RequestBody, p.RequestBody); err != nil {
		return err
	}
	if err := putPayload(ctx, c.Querier, r, CaseFiles, p.CaseFiles); err != nil {
		return err
	}
	if err := putPayload(ctx, c.Querier, r, Script, p.Script); err != nil {
		return err
	}
	if err := putEvents(ctx, c.Querier, r); err != nil {
		return err
	}
	if c.runs = append(c.runs, r); r.Ended() {
		return c.follow(ctx, r)
	}
	return c.admit(ctx, r, time.UnixMicro(r.CreatedAt))
}

// update applies fn to a run under its lock.
func (c *change) update(ctx context.Context, org, id string, fn func(*run.Run) error) (*run.Run, error) {
	r, err := scanRun(c.Row(ctx, selectRun+`WHERE id = $1 AND org_id = $2`+c.s.db.ForUpdate(), id, org))
	if err != nil {
		return nil, database.OrMissing(err, noRun(id))
	}
	v, err := c.runVersion(ctx, r)
	if err != nil {
		return nil, err
	}
	r.Policy = v.Descriptor.Retry
	open := !r.Ended()
	if err := fn(r); err != nil {
		return nil, err
	}
	if r.Outcome != nil && r.Parked() && !r.Retrying {
		if err := c.settleParking(ctx, r); err != nil {
			return nil, err
		}
	}
	if err := c.save(ctx, r); err != nil {
		return nil, err
	}
	if r.Retrying {
		return r, c.forgetFailures(ctx, r)
	}
	if !open || !r.Ended() {
		return r, nil
	}
	if err := c.leave(ctx, r); err != nil {
		return nil, err
	}
	return r, c.follow(ctx, r)
}

func (c *change) runVersion(ctx context.Context, r *run.Run) (*Version, error) {
	return c.s.version(ctx, c.Querier, r.WorkflowID, r.Version)
}

func (c *change) save(ctx context.Context, r *run.Run) error {
	c.runs = append(c.runs, r)
	return save(ctx, c.Querier, r)
}
