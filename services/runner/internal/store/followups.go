package store

import (
	"context"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// The kinds of Followup.
const (
	CancelChild     = "cancel"
	WakeParent      = "wake"
	TriggerWorkflow = "trigger"
	Notify          = "notify"
)

// Followup is work that a run's end has left. It is done at least once.
type Followup struct {
	OrgID, RunID, Kind, Target string
	Tries                      int
}

// FollowupTopic is published when there is a new Followup of a kind.
func FollowupTopic(kind string) string { return "followup:" + kind }

// follow stores what must follow the end of r.
func (c *change) follow(ctx context.Context, r *run.Run) error {
	if r.Children > 0 {
		if err := c.addFollowups(ctx, r, CancelChild, `id FROM runner_runs WHERE parent_id = $2 AND parent_id <> '' AND awaited AND ended_at = 0`); err != nil {
			return err
		}
	}
	if err := c.wakeParent(ctx, r); err != nil || r.Variant.GetQuiet() {
		return err
	}
	if r.Depth <= run.MaxDepth { // Past it, r is the failure that ends the chain.
		if err := c.addFollowups(ctx, r, TriggerWorkflow, `workflow_id FROM runner_subscriptions WHERE org_id = $1 AND event = $3 AND source = $4`, r.Conclusion(), r.Slug); err != nil {
			return err
		}
	}
	return c.notifyOfEnd(ctx, r)
}

// addFollowups stores one for each row that targets selects. Its own arguments begin at $3.
func (c *change) addFollowups(ctx context.Context, r *run.Run, kind, targets string, args ...any) error {
	n, err := c.ExecCount(ctx, `INSERT INTO runner_followups (org_id, run_id, kind, tries, due_at, target)
		SELECT CAST($1 AS TEXT), CAST($2 AS TEXT), '`+kind+`', 0, 0, `+targets, append([]any{r.OrgID, r.ID}, args...)...)
	if n > 0 {
		c.topics = append(c.topics, FollowupTopic(kind))
	}
	return err
}

// TakeFollowups returns up to limit of a kind that are due, and puts each off
// until retryAt, in case its taker dies.
func (s *Store) TakeFollowups(ctx context.Context, kind string, limit int, now, retryAt time.Time) (taken []Followup, err error) {
	const due = `SELECT run_id, kind, target FROM runner_followups WHERE kind = $1 AND due_at <= $2 ORDER BY due_at, run_id LIMIT $3`
	// Mostly there are none, and a read does not wait for SQLite's writer.
	if err := s.db.Row(ctx, due, kind, now.UnixMicro(), 1)(new(string), new(string), new(string)); err != nil {
		return nil, database.OrMissing(err, nil)
	}
	err = s.db.Tx(ctx, func(tx database.Querier) error {
		taken, err = database.List(ctx, tx, func(scan database.Scan) (f Followup, err error) {
			err = scan(&f.OrgID, &f.RunID, &f.Kind, &f.Target, &f.Tries)
			return f, err
		}, `UPDATE runner_followups SET tries = tries + 1, due_at = $4 WHERE (run_id, kind, target) IN (`+due+s.db.SkipLocked()+`)
			RETURNING org_id, run_id, kind, target, tries`, kind, now.UnixMicro(), limit, retryAt.UnixMicro())
		return err
	})
	return taken, err
}

// RetryFollowup sets when f is next due.
func (s *Store) RetryFollowup(ctx context.Context, f Followup, at time.Time) error {
	return s.db.Write(ctx, `UPDATE runner_followups SET due_at = $4 WHERE run_id = $1 AND kind = $2 AND target = $3`, f.RunID, f.Kind, f.Target, at.UnixMicro())
}

// FinishFollowup forgets f.
func (s *Store) FinishFollowup(ctx context.Context, f Followup) error {
	return s.db.Write(ctx, `DELETE FROM runner_followups WHERE run_id = $1 AND kind = $2 AND target = $3`, f.RunID, f.Kind, f.Target)
}
