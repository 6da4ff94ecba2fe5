package store

import (
	"context"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// HistoryLength is how many saves of a scope are kept.
const HistoryLength = 20

// pendingFor is far longer than the call that begins and lands a save may last.
const pendingFor = 10 * time.Minute

// History returns a scope's last saves, newest first.
func (s *Store) History(ctx context.Context, scope run.Scope, limit int) ([]*runnerv1.WorkspaceSave, error) {
	return database.List(ctx, s.db.Querier, func(scan database.Scan) (*runnerv1.WorkspaceSave, error) {
		save := &runnerv1.WorkspaceSave{}
		var at int64
		err := scan(&save.Number, &save.Snapshot, &save.Bytes, &save.Files, &save.RunId, &save.RollbackOf, &at)
		save.SaveTime = database.Timestamp(at)
		return save, err
	}, `SELECT number, snapshot, bytes, files, run_id, rollback_of, saved_at FROM runner_saves
		WHERE workspace_id = $1 AND org_id = $2 ORDER BY number DESC LIMIT $3`, scope.ID(), scope.OrgID, limit)
}

// BeginSave records a save that has yet to land, so that its reference is
// released whatever happens next.
func (s *Store) BeginSave(ctx context.Context, org string, save *runnerv1.WorkspaceSave) (id string, err error) {
	id, now := rpc.NewID(), save.GetSaveTime().AsTime()
	err = s.db.Write(ctx, `INSERT INTO runner_saves (id, org_id, pending_until, number, snapshot, bytes, files, run_id, rollback_of, saved_at)
		VALUES ($1, $2, $3, 0, $4, $5, $6, $7, $8, $9)`,
		id, org, now.Add(pendingFor).UnixMicro(), save.GetSnapshot(), save.GetBytes(), save.GetFiles(), save.GetRunId(), save.GetRollbackOf(), now.UnixMicro())
	return id, err
}

// Landing is a save whose snapshots are held.
type Landing struct {
	Scope   run.Scope
	RunID   string
	Attempt uint32
	Request *runnerv1.MoveHeadRequest
	// HeadID is the begun save of the request's snapshot, unless the head is that already.
	HeadID string
	// OwnID is the begun save of its own snapshot, unless something else holds that.
	OwnID string
}

// LandSave makes a save the scope's head, and notes it in its run's pin, if the
// attempt still lives and the head has not moved. Otherwise the save is given up.
func (s *Store) LandSave(ctx context.Context, l Landing) (w *run.Workspace, moved bool, err error) {
	err = s.db.Tx(ctx, func(tx database.Querier) error {
		_, err := database.Column[int](tx.Row(ctx, `SELECT 1 FROM runner_runs WHERE id = $1 AND org_id = $2 AND attempt = $3 AND lease_until <> 0`+
			s.db.ForUpdate(), l.RunID, l.Scope.OrgID, l.Attempt))
		if err != nil {
			return database.OrMissing(err, run.ErrAttemptEnded)
		}
		w, err = s.changeWorkspace(ctx, tx, l.Scope, func(w *run.Workspace) error {
			if err := w.Admit(l.Request); err != nil {
				return err
			}
			if l.HeadID == "" {
				moved = w.Has(l.Request)
				return nil
			}
			if moved = w.Number == l.Request.GetParent(); !moved {
				return nil
			}
			w.Memory, w.DiskID, w.Worker = l.Request.GetMemory(), l.Request.GetDiskId(), l.Request.GetWorker()
			return makeHead(ctx, tx, w, l.HeadID)
		})
		if err != nil {
			return err
		}
		if moved {
			if err := notePinSaved(ctx, tx, l.RunID, l.Request.GetOwnSnapshot()); err != nil {
				return err
			}
		}
		// From here on, only a history or a pin keeps them.
		return tx.Exec(ctx, `UPDATE runner_saves SET pending_until = 0 WHERE id IN ($1, $2)`, l.HeadID, l.OwnID)
	})
	return w, moved, err
}

// makeHead puts a begun save at the top of a locked scope's history.
func makeHead(ctx context.Context, tx database.Querier, w *run.Workspace, saveID string) error {
	w.Number++
	err := tx.Row(ctx, `UPDATE runner_saves SET workspace_id = $2, number = $3, pending_until = 0
		WHERE id = $1 AND pending_until > 0 RETURNING snapshot`, saveID, w.ID(), w.Number)(&w.Snapshot)
	if err != nil {
		return database.OrMissing(err, fault.New(fault.Unavailable, "the save took too long to land").WithHint("try again"))
	}
	return trimHistory(ctx, tx, w, HistoryLength)
}

func trimHistory(ctx context.Context, tx database.Querier, w *run.Workspace, keep int64) error {
	return tx.Exec(ctx, `UPDATE runner_saves SET workspace_id = NULL WHERE workspace_id = $1 AND number <= $2`, w.ID(), w.Number-keep)
}

// DroppedSaves lists, by org, some of the saves that are in no history, never
// will be, and are pinned by no run.
func (s *Store) DroppedSaves(ctx context.Context, now time.Time) (map[string][]string, error) {
	if err := s.passOverRecordedSaves(ctx, now); err != nil {
		return nil, err
	}
	loose := `workspace_id IS NULL AND check_at <= $2 AND pending_until <= $1 AND ` + notPinned
	// A read first, so that an idle runner never writes.
	if _, err := database.Column[int](s.db.Row(ctx, `SELECT 1 FROM runner_saves WHERE `+loose+` LIMIT 1`, now.UnixMicro(), now.UnixMicro())); err != nil {
		return nil, database.OrMissing(err, nil)
	}
	if err := s.db.Write(ctx, `UPDATE runner_saves SET pending_until = 0 WHERE pending_until > 0 AND `+loose, now.UnixMicro(), now.UnixMicro()); err != nil {
		return nil, err
	}
	refs, err := database.List(ctx, s.db.Querier, scanRef,
		`SELECT org_id, id FROM runner_saves WHERE `+loose+s.putOff.except(ReleaseSaves, "org_id", now)+` LIMIT 200`, 0, now.UnixMicro())
	byOrg := map[string][]string{}
	for _, ref := range refs {
		byOrg[ref.OrgID] = append(byOrg[ref.OrgID], ref.ID)
	}
	return byOrg, err
}

// passOverRecordedSaves spares later sweeps the saves that recordings have pinned, which may be a week's.
func (s *Store) passOverRecordedSaves(ctx context.Context, now time.Time) error {
	recorded := `workspace_id IS NULL AND check_at <= $1 AND (` + pinnedAs("start_snapshot", `r.recording_stored`) +
		` OR ` + pinnedAs("saved_snapshot", `r.recording_stored`) + `)`
	if _, err := database.Column[int](s.db.Row(ctx, `SELECT 1 FROM runner_saves WHERE `+recorded+` LIMIT 1`, now.UnixMicro())); err != nil {
		return database.OrMissing(err, nil)
	}
	return s.db.Write(ctx, `UPDATE runner_saves SET check_at = $2 WHERE `+recorded, now.UnixMicro(), now.Add(recheckAfter).UnixMicro())
}

// ForgetSaves deletes dropped saves whose references have been released.
func (s *Store) ForgetSaves(ctx context.Context, ids []string) error {
	args := make([]any, len(ids))
	for i, id := range ids {
		args[i] = id
	}
	return s.db.Write(ctx, `DELETE FROM runner_saves WHERE id IN (`+marks(1, len(ids))+`)`, args...)
}
