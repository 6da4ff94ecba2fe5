package store

import (
	"context"
	"fmt"
	"slices"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// holder is what keeps a run that holds a lane from ending.
type holder struct {
	// needsCaller says that it is the calling run, or awaits it through any chain of children.
	needsCaller bool
	// lanes are those that its awaited descendants wait for.
	lanes []string
}

// LaneWaitsFor reports whether a lane that atOnce runs may hold is full, and will
// stay so while the caller waits for it: each holder is the caller, or waits for it
// through awaited children and the lanes that those wait for.
func (s *Store) LaneWaitsFor(ctx context.Context, lane string, atOnce int, callerID string) (bool, error) {
	lanes, needsCaller := map[string]map[string]*holder{}, false
	for pending := []string{lane}; len(pending) > 0; pending = pending[1:] {
		if lanes[pending[0]] != nil {
			continue
		}
		holders, err := s.holders(ctx, pending[0], callerID)
		if err != nil || pending[0] == lane && len(holders) < atOnce {
			return false, err
		}
		lanes[pending[0]] = holders
		for _, h := range holders {
			needsCaller, pending = needsCaller || h.needsCaller, append(pending, h.lanes...)
		}
	}
	// A lane moves if one of its holders can end, and that can if all the lanes that it needs move.
	for moved := true; moved; {
		moved = false
		for id, holders := range lanes {
			moves := len(holders) == 0
			for _, h := range holders {
				moves = moves || !h.needsCaller && !slices.ContainsFunc(h.lanes, func(needed string) bool { return lanes[needed] != nil })
			}
			if moves {
				delete(lanes, id)
				moved = true
			}
		}
	}
	return needsCaller && lanes[lane] != nil, nil
}

func (s *Store) holders(ctx context.Context, lane, callerID string) (map[string]*holder, error) {
	holders := map[string]*holder{}
	_, err := database.List(ctx, s.db.Querier, func(scan database.Scan) (id string, err error) {
		var isCaller bool
		var needed string
		if err := scan(&id, &isCaller, &needed); err != nil {
			return id, err
		}
		if holders[id] == nil {
			holders[id] = &holder{}
		}
		h := holders[id]
		h.needsCaller = h.needsCaller || isCaller
		if needed != "" {
			h.lanes = append(h.lanes, needed)
		}
		return id, nil
	}, fmt.Sprintf(`
		WITH RECURSIVE below(holder, id, needed) AS (
			SELECT id, id, CAST('' AS TEXT) FROM runner_runs WHERE lane = $1 AND %s
			UNION ALL
			SELECT below.holder, c.id, CASE WHEN c.blocked AND c.hold = %d THEN c.lane ELSE '' END
			FROM below JOIN runner_runs c ON c.parent_id = below.id AND c.parent_id <> '' AND c.awaited AND c.ended_at = 0
		)
		SELECT DISTINCT holder, id = $2, needed FROM below`, holdsLane, run.ForLane), lane, callerID)
	return holders, err
}
