package files

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"io"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/artifact/internal/quota"
)

const (
	maxPerRun = 10_000
	// uploadTime is how long an upload may take. Its row outlasts that by a
	// margin, so that no bytes land after the sweep has looked for them.
	uploadTime   = 30 * time.Minute
	uploadMargin = 10 * time.Minute
)

// Put stores a file whose size and digest f declares. If f's request ID has
// been used, it returns that file and reads nothing. alive is the last check
// before the file can be read.
func (s *Store) Put(ctx context.Context, f *File, body io.Reader, alive func(context.Context) error) (_ *File, err error) {
	ctx, cancel := context.WithTimeout(ctx, uploadTime)
	defer cancel()
	var earlier *File
	err = s.WithRoom(ctx, f.Org, f.GetSize(), func() error {
		return quota.Locked(ctx, s.DB, f.Org, func(tx database.Querier) (err error) {
			if earlier, err = takeRequestID(ctx, tx, f); earlier != nil || err != nil {
				return err
			}
			return s.reserve(ctx, tx, f)
		})
	})
	if earlier != nil || err != nil {
		return earlier, err
	}
	defer func() {
		if err != nil {
			s.abandon(ctx, f)
		}
	}()
	if err := s.Uploads.Receive(ctx, f.Org, key(f.Org, f.GetId()), f.GetSize(), f.GetDigest(), body); err != nil {
		return nil, err
	}
	// The row was there before this check, so a run that is deleted after it takes the row along.
	if err := alive(ctx); err != nil {
		return nil, err
	}
	return f, quota.Locked(ctx, s.DB, f.Org, func(tx database.Querier) error {
		n, err := tx.ExecCount(ctx, `UPDATE artifact_files SET state = 'stored', erase_at = 0 WHERE id = $1 AND state = 'uploading'`, f.GetId())
		if err == nil && n == 0 {
			return fault.New(fault.Conflict, "another upload took the request ID, or the run was deleted")
		}
		return err
	})
}

// takeRequestID returns the file that has f's. An unfinished upload loses the ID,
// and its share of the quota: its replica may have died.
func takeRequestID(ctx context.Context, tx database.Querier, f *File) (*File, error) {
	if f.RequestID == "" {
		return nil, nil
	}
	const same = `run_id = $2 AND idempotency_key = $3 AND idempotency_key <> '' AND state <> 'dropped'`
	earlier, err := scanFile(tx.Row(ctx, stored+`org_id = $1 AND `+same, f.Org, f.GetRunId(), f.RequestID))
	switch {
	case errors.Is(err, sql.ErrNoRows):
		_, err = drop(ctx, tx, f.Org, same, f.GetRunId(), f.RequestID)
		return nil, err
	case err != nil:
		return nil, err
	// The metadata may differ: a worker of another version can write the same values as other JSON.
	case earlier.GetName() != f.GetName() || earlier.GetContentType() != f.GetContentType() || earlier.GetSize() != f.GetSize() ||
		earlier.GetDigest() != f.GetDigest():
		return nil, fault.New(fault.Conflict, "the request ID was used for a different artifact, %s", earlier.GetId()).WithHint("use a new ID")
	}
	return earlier, nil
}

func (s *Store) reserve(ctx context.Context, tx database.Querier, f *File) error {
	n, err := database.Column[int](tx.Row(ctx, `SELECT count(*) FROM artifact_files WHERE org_id = $1 AND run_id = $2 AND state <> 'dropped'`, f.Org, f.GetRunId()))
	if err != nil {
		return err
	}
	if n >= maxPerRun {
		return fault.New(fault.LimitExceeded, "the run has %d artifacts, which is the limit", maxPerRun).WithHint("put small files in one archive")
	}
	if err := s.Quota.Charge(ctx, tx, f.Org, f.GetSize()); err != nil {
		return err
	}
	now := s.Now()
	createdAt := now.UnixMicro()
	f.Id, f.linkKey, f.CreateTime = rpc.NewID(), rand.Text(), database.Timestamp(createdAt)
	return tx.Exec(ctx, `INSERT INTO artifact_files (`+columns+`, state, erase_at)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, 'uploading', $15)`,
		f.GetId(), f.Org, f.GetRunId(), f.GetAttempt(), f.WorkflowID, f.GetWorkflow(), f.GetName(), f.GetContentType(), f.GetSize(), f.GetDigest(),
		f.GetMetadataJson(), f.RequestID, f.linkKey, createdAt, now.Add(uploadTime+uploadMargin).UnixMicro())
}

// abandon gives up a failed upload now, which the sweep would do later. It spares
// one that was stored after all, by a commit whose answer was lost.
func (s *Store) abandon(ctx context.Context, f *File) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = quota.Locked(ctx, s.DB, f.Org, func(tx database.Querier) error {
		if _, err := drop(ctx, tx, f.Org, `id = $2 AND state = 'uploading'`, f.GetId()); err != nil {
			return err
		}
		return tx.Exec(ctx, `UPDATE artifact_files SET erase_at = $1 WHERE id = $2 AND state = 'dropped'`, atOnce, f.GetId())
	})
}
