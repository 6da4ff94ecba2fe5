package store

import (
	"context"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// settleParking wakes a run whose worker did not hear of an answer before it
// parked, and otherwise has it wake when the first of its gates expires.
func (c *change) settleParking(ctx context.Context, r *run.Run) error {
	open := map[string]bool{}
	_, err := database.List(ctx, c.Querier, func(scan database.Scan) (entry string, err error) {
		var expiresAt int64
		err = scan(&entry, &expiresAt)
		if open[entry] = true; expiresAt != 0 && (r.WakeAt == 0 || expiresAt < r.WakeAt) {
			r.WakeAt = expiresAt
		}
		return entry, err
	}, `SELECT entry, expires_at FROM runner_gates WHERE run_id = $1 AND closed_at = 0 AND attempt = $2`, r.ID, r.Attempt)
	for _, entry := range r.Outcome.GetParked().GetGateEntries() {
		if !open[entry] {
			r.Wake(time.Now())
		}
	}
	return err
}
