package store

import (
	"context"
	"slices"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

const (
	pageRecords = 5000
	pageBytes   = 4 << 20
)

// putJournal stores a run's new records. One that ends with no recording loses them all.
func putJournal(ctx context.Context, tx database.Querier, r *run.Run) error {
	if r.Journal.Length > 0 && r.Recording.State == run.NeverKept {
		if err := recheckFiles(ctx, tx, `id = $1`, r.ID); err != nil {
			return err
		}
		return tx.Exec(ctx, `DELETE FROM runner_journal WHERE run_id = $1`, r.ID)
	}
	for records := range slices.Chunk(r.Journal.New, eventsPerInsert) {
		var rows []string
		args := []any{r.OrgID, r.ID}
		for _, record := range records {
			rows = append(rows, `($1, $2, `+marks(len(args)+1, 6)+`)`)
			args = append(args, record.GetPosition(), record.GetKey(), record.GetFormat(), int32(record.GetOmit()),
				append([]byte{}, record.GetBody()...), record.GetSealed())
		}
		const insert = `INSERT INTO runner_journal (org_id, run_id, position, entry_key, format, omit, body, sealed) VALUES `
		if err := tx.Exec(ctx, insert+strings.Join(rows, ", "), args...); err != nil {
			return err
		}
	}
	return nil
}

// Journal reads the next page of a run's records. It is empty only at the end.
func (s *Store) Journal(ctx context.Context, r *run.Run, after int64) ([]*runnerv1.JournalRecord, error) {
	// A page ends with the record that fills it, so it is at most that much over.
	pageSize, err := database.Column[int64](s.db.Row(ctx, `SELECT CAST(CASE WHEN sum(size) > $4 THEN $4 + max(size) ELSE coalesce(sum(size), 0) END AS BIGINT)
		FROM (SELECT length(body) + coalesce(length(sealed), 0) AS size FROM runner_journal
			WHERE run_id = $1 AND position > $2 ORDER BY position LIMIT $3) page`, r.ID, after, pageRecords, pageBytes))
	if err != nil {
		return nil, err
	}
	if err := rpc.ReserveAnswer(ctx, r.OrgID, pageSize); err != nil {
		return nil, err
	}
	size := 0
	return database.List(ctx, s.db.Querier, func(scan database.Scan) (*runnerv1.JournalRecord, error) {
		if size > pageBytes {
			return nil, database.ErrEnough
		}
		record := new(runnerv1.JournalRecord)
		err := scan(&record.Position, &record.Key, &record.Format, (*int32)(&record.Omit), &record.Body, &record.Sealed)
		size += len(record.GetBody()) + len(record.GetSealed())
		return record, err
	}, `SELECT position, entry_key, format, omit, body, sealed FROM runner_journal WHERE run_id = $1 AND position > $2 ORDER BY position LIMIT $3`,
		r.ID, after, pageRecords)
}
