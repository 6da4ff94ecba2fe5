package objects

import (
	"context"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/artifact/internal/quota"
)

// Hold makes the reference called name hold a snapshot, in place of any other.
func (s *Store) Hold(ctx context.Context, org, name, digest string) error {
	return quota.Locked(ctx, s.DB, org, func(tx database.Querier) error {
		id, err := database.Column[string](tx.Row(ctx, `SELECT id`+readable+`kind = 'manifest' AND digest = $2`, org, digest))
		if err != nil {
			return database.OrMissing(err, missing("the snapshot "+digest))
		}
		if err := release(ctx, tx, org, name, `name = $2`); err != nil {
			return err
		}
		return tx.Exec(ctx, `INSERT INTO artifact_references (org_id, name, manifest_id) VALUES ($1, $2, $3)`, org, name, id)
	})
}

// Release deletes references. A name that ends in a slash stands for all that
// begin with it.
func (s *Store) Release(ctx context.Context, org string, names []string) error {
	return quota.Locked(ctx, s.DB, org, func(tx database.Querier) error {
		for _, name := range names {
			match := `name = $2`
			if strings.HasSuffix(name, "/") {
				match = `substr(name, 1, length(CAST($2 AS TEXT))) = $2`
			}
			if err := release(ctx, tx, org, name, match); err != nil {
				return err
			}
		}
		return nil
	})
}

func release(ctx context.Context, tx database.Querier, org, name, match string) error {
	from := ` FROM artifact_references WHERE org_id = $1 AND ` + match
	n, err := tx.ExecCount(ctx, `UPDATE artifact_objects SET check_at = 1 WHERE id IN (SELECT manifest_id`+from+`)`, org, name)
	if err == nil && n > 0 {
		err = tx.Exec(ctx, `DELETE`+from, org, name)
	}
	return err
}
