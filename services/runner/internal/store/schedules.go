package store

import (
	"context"
	"errors"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

const maxSchedules = 10_000

// Schedule starts runs of a workflow by the clock.
type Schedule struct {
	ID, OrgID, WorkflowID string
	// Fingerprint is unique among the workflow's schedules.
	Fingerprint string
	// MakerID is the run or the key that made it; empty for a descriptor's trigger. Depth is its runs'.
	MakerID                    string
	Depth                      uint32
	When                       *runnerv1.When
	EnvironmentID, Environment string
	Paused                     bool
	NextAt                     int64
	// Starters has the IDs of the keys and people that led to it, with spaces between.
	Starters string
	// Input may be large, so it is read only to fire the schedule.
	Input string
}

const scheduleColumns = `id, org_id, workflow_id, fingerprint, run_id, depth, cron, rate, once, timezone, environment_id, environment, paused, next_at, starters`

func (s *Schedule) fields() []any {
	return []any{
		&s.ID, &s.OrgID, &s.WorkflowID, &s.Fingerprint, &s.MakerID, &s.Depth, &s.When.Cron, &s.When.Rate, &s.When.At, &s.When.Timezone,
		&s.EnvironmentID, &s.Environment, &s.Paused, &s.NextAt, &s.Starters,
	}
}

const selectSchedule = `SELECT ` + scheduleColumns + ` FROM runner_schedules `

func scanSchedule(scan database.Scan) (*Schedule, error) {
	s := &Schedule{When: &runnerv1.When{}}
	return s, scan(s.fields()...)
}

// putSchedule keeps a schedule that has the same fingerprint, and returns the
// ID of the one that stands.
func putSchedule(ctx context.Context, tx database.Querier, s *Schedule) (string, error) {
	fields := append(s.fields(), s.Input)
	return database.Column[string](tx.Row(ctx, `INSERT INTO runner_schedules (`+scheduleColumns+`, input) VALUES (`+marks(1, len(fields))+`)
		ON CONFLICT (workflow_id, fingerprint) DO UPDATE SET paused = runner_schedules.paused RETURNING id`, fields...))
}

// CreateSchedule stores a schedule that is in no descriptor, or finds it stored, and returns its ID.
func (s *Store) CreateSchedule(ctx context.Context, schedule *Schedule) (id string, err error) {
	err = s.db.Tx(ctx, func(tx database.Querier) error {
		if id, err = putSchedule(ctx, tx, schedule); err != nil {
			return err
		}
		return checkRoom(ctx, tx, maxSchedules, "schedules", `SELECT count(*) FROM runner_schedules WHERE org_id = $1 AND run_id <> ''`, schedule.OrgID)
	})
	return id, err
}

// Schedules lists an org's, or one workflow's, with an ID below before.
func (s *Store) Schedules(ctx context.Context, org, workflowID, before string, limit int) ([]*Schedule, error) {
	return database.List(ctx, s.db.Querier, scanSchedule,
		selectSchedule+`WHERE org_id = $1 AND (workflow_id = $2 OR $2 = '') AND id < $3 ORDER BY id DESC LIMIT $4`, org, workflowID, before, limit)
}

// Schedule reads one.
func (s *Store) Schedule(ctx context.Context, org, id string) (*Schedule, error) {
	schedule, err := scanSchedule(s.db.Row(ctx, selectSchedule+`WHERE org_id = $1 AND id = $2`, org, id))
	return schedule, database.OrMissing(err, fault.New(fault.NotFound, "there is no schedule %s", id).WithHint("`trestle schedules` lists them"))
}

// SetPaused changes a schedule that is in the other state, and sets its next time.
func (s *Store) SetPaused(ctx context.Context, id string, paused bool, next time.Time) error {
	return s.db.Write(ctx, `UPDATE runner_schedules SET paused = $2, next_at = $3 WHERE id = $1 AND paused <> $2`, id, paused, next.UnixMicro())
}

// DeleteSchedule deletes one.
func (s *Store) DeleteSchedule(ctx context.Context, id string) error {
	return s.db.Write(ctx, `DELETE FROM runner_schedules WHERE id = $1`, id)
}

// NextDue returns the earliest time at which a schedule is due, or false. It
// passes over those that are put off now.
func (s *Store) NextDue(ctx context.Context, now time.Time) (time.Time, bool, error) {
	next, err := database.Column[int64](s.db.Row(ctx,
		`SELECT next_at FROM runner_schedules WHERE NOT paused`+s.putOff.except(fireSchedule, "id", now)+` ORDER BY next_at LIMIT 1`))
	return time.UnixMicro(next), err == nil, database.OrMissing(err, nil)
}

// Firing decides what a due schedule starts, and when it is next due: never, if
// that is the zero time. The version is nil if its environment has no release.
type Firing func(*Schedule, *Workflow, *Version) (runs []*run.Run, next time.Time)

// firingBatch is under the 64 savepoints that PostgreSQL tracks cheaply in a transaction.
const firingBatch = 60

// Fire handles a batch of due schedules. Each moves on in the transaction that
// stores its runs, so each time fires once however many replicas call this. One
// that fails keeps its time and is put off, and the others fire.
func (s *Store) Fire(ctx context.Context, now time.Time, decide Firing) error {
	return s.change(ctx, func(c *change) error {
		unreadable := map[string]error{}
		read := func(scan database.Scan) (*Schedule, error) {
			schedule, err := scanSchedule(scan)
			if schedule.ID == "" { // The ID is read first, so no row is to blame.
				return nil, err
			}
			unreadable[schedule.ID] = err
			return schedule, nil
		}
		due, err := database.List(ctx, c.Querier, read, selectSchedule+`WHERE NOT paused AND next_at <= $1`+
			s.putOff.except(fireSchedule, "id", now)+` ORDER BY next_at LIMIT $2`+s.db.SkipLocked(), now.UnixMicro(), firingBatch)
		if err != nil {
			return err
		}
		for _, schedule := range due {
			err := s.Isolate(ctx, fireSchedule, schedule.ID, now, func() error {
				if err := unreadable[schedule.ID]; err != nil {
					return err
				}
				return c.undoable(ctx, func() error { return c.fire(ctx, schedule, decide) })
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *change) fire(ctx context.Context, schedule *Schedule, decide Firing) error {
	// A deploy locks the workflow and then its schedules, so waiting for one would deadlock.
	w, err := scanWorkflow(c.Row(ctx, selectWorkflow+`id = $2`+c.s.db.ShareOrSkip(), schedule.OrgID, schedule.WorkflowID))
	if err != nil {
		return database.OrMissing(err, nil) // It stays due.
	}
	v, err := c.s.current(ctx, c.Querier, w, schedule.EnvironmentID)
	if err != nil {
		return err
	}
	input, err := database.Column[string](c.Row(ctx, `SELECT input FROM runner_schedules WHERE id = $1`, schedule.ID))
	if err != nil {
		return err
	}
	schedule.Input = input
	defer func() { schedule.Input = "" }() // The batch would otherwise keep every input.
	runs, next := decide(schedule, w, v)
	for _, r := range runs {
		err := c.insert(ctx, r, Payloads{Input: schedule.Input})
		if fault.Is(err, fault.NotFound) { // Its environment has been deleted.
			next = time.Time{}
		} else if err != nil && !errors.Is(err, ErrRequestTaken) {
			return err
		}
	}
	if next.IsZero() {
		err = c.Exec(ctx, `DELETE FROM runner_schedules WHERE id = $1`, schedule.ID)
	} else {
		err = c.Exec(ctx, `UPDATE runner_schedules SET next_at = $2 WHERE id = $1`, schedule.ID, next.UnixMicro())
	}
	return err
}
