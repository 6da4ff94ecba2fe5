package store

import (
	"context"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
)

const (
	deletedRun      = "run"
	deletedWorkflow = "workflow"
)

// recordDeletion belongs in the transaction that deletes, so that no crash can
// leave another service holding what belonged to the deleted thing.
func recordDeletion(ctx context.Context, tx database.Querier, org, kind, id string) error {
	return tx.Exec(ctx, `INSERT INTO runner_deletions (id, org_id, kind) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, id, org, kind)
}

// Deletions is some of what an org has deleted.
type Deletions struct {
	OrgID               string
	RunIDs, WorkflowIDs []string
}

// AnnounceDeletions passes every recorded deletion to tell, at least once.
func (s *Store) AnnounceDeletions(ctx context.Context, tell func(Deletions) error) error {
	now := time.Now()
	for {
		var d Deletions
		ids, err := database.List(ctx, s.db.Querier, func(scan database.Scan) (any, error) {
			var id, kind string
			err := scan(&id, &d.OrgID, &kind)
			if kind == deletedRun {
				d.RunIDs = append(d.RunIDs, id)
			} else {
				d.WorkflowIDs = append(d.WorkflowIDs, id)
			}
			return id, err
		}, `SELECT id, org_id, kind FROM runner_deletions WHERE org_id = (
			SELECT org_id FROM runner_deletions WHERE TRUE`+s.putOff.except(announceDeletions, "org_id", now)+` ORDER BY id LIMIT 1) LIMIT 200`)
		if err != nil || len(ids) == 0 {
			return err
		}
		err = s.Isolate(ctx, announceDeletions, d.OrgID, now, func() error {
			if err := tell(d); err != nil {
				return err
			}
			return s.db.Write(ctx, `DELETE FROM runner_deletions WHERE id IN (`+marks(1, len(ids))+`)`, ids...)
		})
		if err != nil {
			return err
		}
	}
}
