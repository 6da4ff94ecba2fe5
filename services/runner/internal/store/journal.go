package store

import (
	"context"
	"slices"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

const (
	pageRecords = 5000
	pageBytes   = 4 << 20
)

// putJournal stores a run's new records. Once it has ended, only a retry could use them.
func putJournal(ctx context.Context, tx database.Querier, r *run.Run) error {
	if r.Journal.Length > 0 && r.Ended() && r.Status != run.Failed {
		return tx.Exec(ctx, `DELETE FROM runner_journal WHERE run_id = $1`, r.ID)
	}
	for records := range slices.Chunk(r.Journal.New, eventsPerInsert) {
		var rows []string
		args := []any{r.OrgID, r.ID}
		for _, record := range records {
			rows = append(rows, `($1, $2, `+marks(len(args)+1, 5)+`)`)
			args = append(args, record.GetPosition(), record.GetKey(), record.GetFormat(), int32(record.GetOmit()), append([]byte{}, record.GetBody()...))
		}
		if err := tx.Exec(ctx, `INSERT INTO runner_journal (org_id, run_id, position, entry_key, format, omit, body) VALUES `+strings.Join(rows, ", "), args...); err != nil {
			return err
		}
	}
	return nil
}

// Journal reads the next page of a run's records. It is empty only at the end.
func (s *Store) Journal(ctx context.Context, r *run.Run, after int64) ([]*runnerv1.JournalRecord, error) {
	size := 0
	return database.List(ctx, s.db.Querier, func(scan database.Scan) (*runnerv1.JournalRecord, error) {
		if size > pageBytes {
			return nil, database.ErrEnough
		}
		record := new(runnerv1.JournalRecord)
		err := scan(&record.Position, &record.Key, &record.Format, (*int32)(&record.Omit), &record.Body)
		size += len(record.GetBody())
		return record, err
	}, `SELECT position, entry_key, format, omit, body FROM runner_journal WHERE run_id = $1 AND position > $2 ORDER BY position LIMIT $3`,
		r.ID, after, pageRecords)
}
