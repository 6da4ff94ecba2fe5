package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// recheckAfter is how long the sweeps pass over a shelf or a save that a run needs. What
// ends that need makes them due at once, so this only bounds what a race or an older replica can leave.
const recheckAfter = 24 * time.Hour

// ErrRecordingGone means that a recording was deleted after the caller had read its run.
var ErrRecordingGone = errors.New("the recording is no longer whole")

// CreateFromRecording is Create with a copy of source's whole recording: all of its
// journal, its checkpoints and its pin. r must have had TakeRecording.
func (s *Store) CreateFromRecording(ctx context.Context, r, source *run.Run, p Payloads) error {
	return s.change(ctx, func(c *change) (err error) {
		if r.Pin, err = c.holdRecording(ctx, source); err != nil {
			return err
		}
		if err := c.insert(ctx, r, p); err != nil {
			return err
		}
		if err := c.copyJournal(ctx, r, source, `TRUE`); err != nil {
			return err
		}
		_, err = c.copyCheckpoints(ctx, r, source)
		return err
	})
}

// holdRecording keeps a run's recording whole until the change commits, and returns its pin. Whatever
// deletes a recording locks its run, so it either came first, or waits and then finds that the copy needs the files.
func (c *change) holdRecording(ctx context.Context, source *run.Run) (run.Pin, error) {
	pin := run.Pin{Set: true}
	err := c.Row(ctx, `SELECT start_snapshot, saved_snapshot FROM runner_runs WHERE id = $1 AND recording = $2`+c.s.db.ForShare(),
		source.ID, int32(run.Whole))(&pin.Start, &pin.Saved)
	return pin, database.OrMissing(err, ErrRecordingGone)
}

// copyJournal copies the records j of source that meet a condition, whose arguments begin at $3.
func (c *change) copyJournal(ctx context.Context, r, source *run.Run, condition string, args ...any) error {
	return c.Exec(ctx, `INSERT INTO runner_journal (org_id, run_id, position, entry_key, format, omit, body, sealed)
		SELECT org_id, CAST($1 AS TEXT), position, entry_key, format, omit, body, sealed FROM runner_journal j
		WHERE run_id = $2 AND `+condition, append([]any{r.ID, source.ID}, args...)...)
}

func (c *change) copyCheckpoints(ctx context.Context, r, source *run.Run) (int64, error) {
	return c.ExecCount(ctx, `INSERT INTO runner_checkpoints (org_id, run_id, snapshot, shelf)
		SELECT org_id, CAST($1 AS TEXT), snapshot, shelf FROM runner_checkpoints WHERE run_id = $2`, r.ID, source.ID)
}

// Cutoffs are the times before which a run must have ended for its recording to be over.
type Cutoffs struct {
	// Retryable is for the runs that a retry could go on from, and Other for the rest.
	Retryable, Other time.Time
}

// Expired reports whether a run's recording is over, even if no sweep has come to it.
func (c Cutoffs) Expired(r *run.Run) bool {
	if r.Retryable() {
		return r.EndedAt < c.Retryable.UnixMicro()
	}
	return r.EndedAt < c.Other.UnixMicro()
}

// ExpireRecordings deletes the recordings that are over. Their files are left to ReleaseShelves and DroppedSaves.
func (s *Store) ExpireRecordings(ctx context.Context, cutoffs Cutoffs) error {
	// One status at a time, so that the index leads straight to those that are due.
	for _, kind := range []struct {
		cutoff    time.Time
		condition string
	}{
		{cutoffs.Other, fmt.Sprintf(`status = %d`, run.Completed)},
		{cutoffs.Other, fmt.Sprintf(`status = %d AND NOT awaited`, run.Cancelled)},
		{cutoffs.Retryable, fmt.Sprintf(`status = %d`, run.Failed)},
		{cutoffs.Retryable, fmt.Sprintf(`status = %d AND awaited`, run.Cancelled)},
	} {
		err := s.eachEnded(ctx, expireRecording, kind.cutoff, ` AND recording_stored AND `+kind.condition, func(tx database.Querier, r Ref) error {
			return s.dropRecording(ctx, tx, r.ID, run.Expired)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

const (
	// hasCheckpoints holds for a run r that has some.
	hasCheckpoints = `EXISTS (SELECT 1 FROM runner_checkpoints c WHERE c.run_id = r.id)`
	// pinsOldSave holds for a run r whose pin keeps a save that is in no history.
	pinsOldSave = `EXISTS (SELECT 1 FROM runner_saves v
		WHERE v.org_id = r.org_id AND v.snapshot IN (r.start_snapshot, r.saved_snapshot) AND v.workspace_id IS NULL)`
)

// GiveUpRecordings deletes up to limit of an org's recordings that count toward its quota, and
// returns how many. The oldest go first, and those that a retry could use go last.
func (s *Store) GiveUpRecordings(ctx context.Context, org string, limit int) (count int, err error) {
	for _, kind := range []string{`NOT ` + isRetryable, isRetryable} {
		n, err := s.giveUp(ctx, `org_id = $1 AND pool = '' AND `+kind+` AND (`+hasCheckpoints+` OR `+pinsOldSave+`)
			ORDER BY ended_at LIMIT $2`, org, limit-count)
		if count += n; err != nil || count == limit {
			return count, err
		}
	}
	return count, nil
}

// LastingSnapshots lists some of those that GiveUpRecordings cannot free: the largest saves in an
// org's histories, and the checkpoints of its open runs.
func (s *Store) LastingSnapshots(ctx context.Context, org string) ([]string, error) {
	return database.List(ctx, s.db.Querier, database.Column[string], `SELECT snapshot FROM (
			SELECT snapshot FROM runner_saves WHERE org_id = $1 AND workspace_id IS NOT NULL ORDER BY bytes DESC LIMIT 1000) AS saves
		UNION SELECT snapshot FROM (
			SELECT snapshot FROM runner_checkpoints WHERE run_id IN (SELECT id FROM runner_runs WHERE org_id = $1 AND `+isOpen+`) LIMIT 1000) AS checkpoints`, org)
}

// GiveUpDiskRecordings deletes the recordings of self-hosted runs that keep files on a shelf, or
// in a scope, with this ID. ReleaseShelves must follow.
func (s *Store) GiveUpDiskRecordings(ctx context.Context, org, id string) error {
	_, err := s.giveUp(ctx, `pool <> '' AND id IN (SELECT run_id FROM runner_checkpoints WHERE org_id = $2 AND shelf = $1
		UNION SELECT r.id `+fromPinnedRuns+` AND `+pinsOldSave+`)`, id, org)
	return err
}

// giveUp deletes the recordings of the runs r that a selection finds.
func (s *Store) giveUp(ctx context.Context, selection string, args ...any) (int, error) {
	ids, err := database.List(ctx, s.db.Querier, database.Column[string], `SELECT id FROM runner_runs r WHERE recording_stored AND `+selection, args...)
	for i := 0; i < len(ids) && err == nil; i++ {
		err = s.db.Tx(ctx, func(tx database.Querier) error { return s.dropRecording(ctx, tx, ids[i], run.GivenUp) })
	}
	return len(ids), err
}

// dropRecording deletes a run's recording, if it still has one. Of a run that can be retried
// it only empties the sealed parts, so that a late retry still knows what was done.
func (s *Store) dropRecording(ctx context.Context, tx database.Querier, id string, why run.RecordingState) error {
	retryable, err := database.Column[bool](tx.Row(ctx, `SELECT `+isRetryable+` FROM runner_runs r WHERE id = $1 AND recording_stored`+s.db.ForUpdate(), id))
	if err != nil {
		return database.OrMissing(err, nil)
	}
	forget := `DELETE FROM runner_journal WHERE run_id = $1`
	if retryable {
		forget = `UPDATE runner_journal SET sealed = NULL WHERE run_id = $1 AND sealed IS NOT NULL`
	}
	if err := tx.Exec(ctx, forget, id); err != nil {
		return err
	}
	if err := recheckFiles(ctx, tx, `id = $1`, id); err != nil {
		return err
	}
	return tx.Exec(ctx, unpin+`, recording = $2, recording_stored = FALSE,
		journal_bytes = (SELECT coalesce(sum(length(body)), 0) FROM runner_journal WHERE run_id = $1) WHERE id = $1`, id, int32(why))
}

// recheckFiles has the next sweeps look at the checkpoints and the pinned saves of some runs, which are about to let go of them.
func recheckFiles(ctx context.Context, tx database.Querier, condition string, args ...any) error {
	runs := ` FROM runner_runs WHERE ` + condition
	if err := tx.Exec(ctx, `UPDATE runner_checkpoints SET check_at = 0 WHERE run_id IN (SELECT id`+runs+`)`, args...); err != nil {
		return err
	}
	for _, pin := range []string{"start_snapshot", "saved_snapshot"} {
		if err := tx.Exec(ctx, `UPDATE runner_saves SET check_at = 0 WHERE (org_id, snapshot) IN (SELECT org_id, `+pin+runs+`)`, args...); err != nil {
			return err
		}
	}
	return nil
}
