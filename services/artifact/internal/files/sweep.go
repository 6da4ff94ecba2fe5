package files

import (
	"context"
	"fmt"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/artifact/internal/blobs"
	"github.com/trestle-run/trestle/services/artifact/internal/quota"
)

const (
	batch = 200
	// atOnce is the erase_at of a row whose bytes nobody can still be writing.
	atOnce = 1
)

// drop gives up a batch of the org's rows, under its lock. In where, $1 is the org.
func drop(ctx context.Context, tx database.Querier, org, where string, args ...any) (int, error) {
	sizes, err := database.List(ctx, tx, database.Column[int64], fmt.Sprintf(`UPDATE artifact_files
		SET state = 'dropped', erase_at = CASE WHEN state = 'stored' THEN %d ELSE erase_at END
		WHERE id IN (SELECT id FROM artifact_files WHERE org_id = $1 AND state <> 'dropped' AND %s LIMIT %d) RETURNING bytes`, atOnce, where, batch),
		append([]any{org}, args...)...)
	if err != nil || len(sizes) == 0 {
		return 0, err
	}
	var total int64
	for _, size := range sizes {
		total += size
	}
	return len(sizes), quota.Refund(ctx, tx, org, total)
}

func (s *Store) dropAll(ctx context.Context, org, where string, args ...any) (err error) {
	for n := batch; n == batch && err == nil; {
		err = quota.Locked(ctx, s.DB, org, func(tx database.Querier) (err error) {
			n, err = drop(ctx, tx, org, where, args...)
			return err
		})
	}
	return err
}

// Selection names artifacts by their own IDs, their runs' or their workflows'.
type Selection struct{ IDs, RunIDs, WorkflowIDs []string }

// Delete makes artifacts unreadable and refunds them. Of their bytes, it leaves
// to Sweep what it cannot erase quickly.
func (s *Store) Delete(ctx context.Context, org string, which Selection) error {
	for column, ids := range map[string][]string{"id": which.IDs, "run_id": which.RunIDs, "workflow_id": which.WorkflowIDs} {
		if len(ids) == 0 {
			continue
		}
		args, marks := make([]any, len(ids)), make([]string, len(ids))
		for i, id := range ids {
			args[i], marks[i] = id, fmt.Sprint("$", i+2)
		}
		if err := s.dropAll(ctx, org, column+` IN (`+strings.Join(marks, ", ")+`)`, args...); err != nil {
			return err
		}
	}
	_, _ = s.eraseBatch(ctx)
	return nil
}

// Sweep deletes artifacts past their retention and uploads that died, and erases
// the bytes of all that is deleted. Any number of sweeps may run at once.
func (s *Store) Sweep(ctx context.Context) error {
	if s.Retention > 0 {
		if err := s.dropBefore(ctx, `state = 'stored' AND created_at`, s.Now().Add(-s.Retention).UnixMicro()); err != nil {
			return err
		}
	}
	if err := s.dropBefore(ctx, `state = 'uploading' AND erase_at > 0 AND erase_at`, s.Now().UnixMicro()); err != nil {
		return err
	}
	for {
		if n, err := s.eraseBatch(ctx); n < batch || err != nil {
			return err
		}
	}
}

// dropBefore drops the rows of all orgs in which the time that clause ends with is before cutoff.
func (s *Store) dropBefore(ctx context.Context, clause string, cutoff int64) error {
	for {
		org, err := database.Column[string](s.DB.Row(ctx, `SELECT org_id FROM artifact_files WHERE `+clause+` < $1 LIMIT 1`, cutoff))
		if err != nil {
			return database.OrMissing(err, nil)
		}
		if err := s.dropAll(ctx, org, clause+` < $2`, cutoff); err != nil {
			return err
		}
	}
}

func (s *Store) eraseBatch(ctx context.Context) (int, error) {
	type row struct {
		org, id string
		eraseAt int64
	}
	due, err := database.List(ctx, s.DB.Querier, func(scan database.Scan) (r row, err error) {
		err = scan(&r.org, &r.id, &r.eraseAt)
		return r, err
	}, `SELECT org_id, id, erase_at FROM artifact_files WHERE erase_at > 0 AND erase_at < $1 AND state = 'dropped' LIMIT $2`, s.Now().UnixMicro(), batch)
	if err != nil {
		return 0, err
	}
	for _, r := range due {
		if err := blobs.Erase(ctx, s.Bucket, key(r.org, r.id), r.eraseAt != atOnce); err != nil {
			return 0, err
		}
		if err := s.DB.Write(ctx, `DELETE FROM artifact_files WHERE id = $1`, r.id); err != nil {
			return 0, err
		}
	}
	return len(due), nil
}
