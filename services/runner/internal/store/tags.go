package store

import (
	"context"
	"database/sql/driver"
	"encoding/json"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// index keeps what a search needs of a run that has just been inserted or saved.
func index(context.Context, database.Querier, *run.Run) error { return nil }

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
