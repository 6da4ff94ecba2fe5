package store

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// starters lists the keys and people that started r or a run which led to it: its
// parent, the run that it retries, or the one whose end triggered it. Whoever made
// such a key is among them.
func (c *change) starters(ctx context.Context, r *run.Run) ([]string, error) {
	var ids []string
	seen := map[string]bool{"": true}
	for next := []string{r.ID}; len(next) > 0; next = next[1:] {
		runID := next[0]
		if seen[runID] {
			continue
		}
		seen[runID] = true
		earlier, err := scanRun(c.Row(ctx, selectRun+`WHERE id = $1 AND org_id = $2`, runID, r.OrgID))
		if err != nil {
			return nil, database.OrMissing(err, fault.New(fault.Conflict,
				"the question excludes the run's starter, who is not known, since the run %s that led to it has been deleted", runID).
				WithHint("start a new run"))
		}
		var actor struct {
			UserID      string `json:"user_id"`
			KeyMakerID  string `json:"key_maker_id"`
			SourceRunID string `json:"source_run_id"`
		}
		if err := json.Unmarshal([]byte(earlier.ActorJSON), &actor); err != nil {
			return nil, err
		}
		ids = append(ids, actor.UserID, actor.KeyMakerID)
		next = append(next, earlier.ParentID, earlier.RetryOf, actor.SourceRunID)
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return id == "" || strings.HasPrefix(id, "workflow:") })
	return slices.Compact(slices.Sorted(slices.Values(ids))), nil
}
