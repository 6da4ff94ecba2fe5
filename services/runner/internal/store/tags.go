package store

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// index keeps what a search needs of a run that has just been inserted or saved.
func index(ctx context.Context, tx database.Querier, r *run.Run) error {
	if !r.Tags.Changed {
		return nil
	}
	if err := tx.Exec(ctx, `DELETE FROM runner_run_tags WHERE run_id = $1`, r.ID); err != nil {
		return err
	}
	var rows []string
	args := []any{r.ID, r.OrgID}
	for name, value := range r.Tags.Values {
		args = append(args, tagText(name, value))
		rows = append(rows, `($1, $2, `+marks(len(args), 1)+`)`)
	}
	return tx.Exec(ctx, `INSERT INTO runner_run_tags (run_id, org_id, tag) VALUES `+strings.Join(rows, ", "), args...)
}

// tagText is a tag as it is indexed. No name holds the sign.
func tagText(name, value string) string { return name + "=" + value }

// tagsColumn stores a run's tags as JSON, or NULL for none.
type tagsColumn struct{ values *map[string]string }

func (c tagsColumn) Value() (driver.Value, error) {
	if len(*c.values) == 0 {
		return nil, nil
	}
	return json.Marshal(*c.values)
}

func (c tagsColumn) Scan(src any) error {
	raw, ok := src.([]byte)
	if !ok {
		return nil
	}
	return json.Unmarshal(raw, c.values)
}
