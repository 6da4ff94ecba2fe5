package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// Starters is starters, outside a transaction.
func (s *Store) Starters(ctx context.Context, r *run.Run) ([]string, error) {
	return starters(ctx, s.db.Querier, r)
}

// starters lists the keys and people that started r or a run which led to it: its
// parent, the run that it retries or forks, the one whose end triggered it, or the one that
// scheduled it. Whoever made such a key is among them. If one of those runs has been
// deleted, it returns CONFLICT beside the others' starters.
func starters(ctx context.Context, q database.Querier, r *run.Run) (ids []string, unknown error) {
	seen := map[string]bool{"": true}
	for next := []string{r.ID}; len(next) > 0; next = next[1:] {
		runID := next[0]
		if seen[runID] {
			continue
		}
		seen[runID] = true
		earlier, err := scanRun(q.Row(ctx, selectRun+`WHERE id = $1 AND org_id = $2`, runID, r.OrgID))
		if errors.Is(err, sql.ErrNoRows) {
			unknown = fault.New(fault.Conflict,
				"the question excludes the run's starter, who is not known, since the run %s that led to it has been deleted", runID).
				WithHint("start a new run")
			continue
		} else if err != nil {
			return nil, err
		}
		var actor struct {
			UserID      string   `json:"user_id"`
			KeyMakerID  string   `json:"key_maker_id"`
			SourceRunID string   `json:"source_run_id"`
			StarterIDs  []string `json:"starter_ids"`
		}
		if err := json.Unmarshal([]byte(earlier.ActorJSON), &actor); err != nil {
			return nil, err
		}
		ids = append(append(ids, actor.UserID, actor.KeyMakerID), actor.StarterIDs...)
		next = append(next, earlier.ParentID, earlier.RetryOf, earlier.Variant.GetFork().GetSourceRunId(), actor.SourceRunID)
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return id == "" || strings.HasPrefix(id, "workflow:") })
	return slices.Compact(slices.Sorted(slices.Values(ids))), unknown
}
