package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// isFailure holds for a record j that a retry must not see.
var isFailure = fmt.Sprintf(`(j.omit <> 0 OR EXISTS (SELECT 1 FROM runner_journal f
	WHERE f.run_id = j.run_id AND f.entry_key = j.entry_key AND f.position > j.position AND f.omit = %d))`, runnerv1.Omit_OMIT_ENTRY)

// isRetryable is Retryable for a run r.
var isRetryable = fmt.Sprintf(`(r.status = %d OR r.status = %d AND r.awaited)`, run.Failed, run.Cancelled)

// CreateRetry is Create with a copy of the failed run's journal, less its failures, and with its transcripts and files.
func (s *Store) CreateRetry(ctx context.Context, r, failed *run.Run, p Payloads) error {
	return s.change(ctx, func(c *change) error {
		if err := c.insert(ctx, r, p); err != nil {
			return err
		}
		return c.inherit(ctx, r, failed)
	})
}

func (c *change) inherit(ctx context.Context, r, failed *run.Run) error {
	if err := c.copyJournal(ctx, r, failed, `NOT `+isFailure); err != nil {
		return err
	}
	if err := inheritTranscripts(ctx, c.Querier, r, failed); err != nil {
		return err
	}
	if err := c.inheritMessages(ctx, r, failed); err != nil {
		return err
	}
	checkpoints, err := c.copyCheckpoints(ctx, r, failed)
	if err != nil || r.Scope().ID() != failed.Scope().ID() {
		return err
	}
	switch rewound, err := c.rewoundSince(ctx, failed); {
	case err != nil:
		return err
	case !rewound || r.Discards:
		return c.inheritPin(ctx, r)
	case checkpoints > 0:
		return retryUndoesRewind(failed)
	}
	return nil
}

// maxRetried bounds how far back a chain of retries is followed.
const maxRetried = 100

// Tries lists the IDs of a run and of those that it is a retry of, newest first.
func (s *Store) Tries(ctx context.Context, r *run.Run) ([]string, error) {
	if r.RetryOf == "" {
		return []string{r.ID}, nil
	}
	return database.List(ctx, s.db.Querier, database.Column[string], `WITH RECURSIVE chain(id, earlier, place) AS (
			SELECT id, retry_of, 1 FROM runner_runs WHERE id = $1
			UNION ALL
			SELECT r.id, r.retry_of, place + 1 FROM chain JOIN runner_runs r ON r.id = chain.earlier WHERE place < $2
		) SELECT id FROM chain ORDER BY place`, r.ID, maxRetried)
}

// EarlierChild returns the last child that a call made in any try of its parent, or nil.
func (s *Store) EarlierChild(ctx context.Context, parent *run.Run, call string) (*run.Run, error) {
	tries, err := s.Tries(ctx, parent)
	for _, id := range tries {
		child, err := scanRun(s.db.Row(ctx, selectRun+`WHERE awaited AND parent_id = $1 AND request_hash = $2 ORDER BY id DESC LIMIT 1`, id, call))
		if !errors.Is(err, sql.ErrNoRows) {
			return child, err
		}
	}
	return nil, err
}

// forgetFailures readies a run for its next try, whose journal is what CreateRetry would copy.
func (c *change) forgetFailures(ctx context.Context, r *run.Run) error {
	// The positions are chosen first, since a record that is deleted decides about earlier ones.
	err := c.Exec(ctx, `DELETE FROM runner_journal WHERE run_id = $1 AND position IN (
		SELECT position FROM runner_journal j WHERE run_id = $1 AND `+isFailure+`)`, r.ID)
	if err != nil {
		return err
	}
	// The answers that count are in the journal. Those to a doubt or to a tool's pause are known here
	// by their place alone, and must not answer what a later try asks there, such as "do it again?".
	return c.Exec(ctx, `UPDATE runner_gates SET entry = id WHERE run_id = $1 AND closed_at <> 0 AND (entry LIKE 'doubt %' OR entry LIKE 'pause %')`, r.ID)
}
