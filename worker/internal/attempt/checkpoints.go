package attempt

import (
	"context"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// storage is the artifact service, or a self-hosted worker's own disk.
type storage struct{ *attempt }

func (s storage) DiskID() string { return s.CheckpointDisk.ID() }

func (s storage) Open() (snapshot.Store, func(), error) {
	if s.CheckpointDisk == nil {
		return sparing{s.Workspaces.Remote, s.attempt}, func() {}, nil
	}
	return s.CheckpointDisk.Shelf(s.assignment.GetOrgId(), s.assignment.GetCheckpointShelf())
}

func (s storage) Hold(ctx context.Context, digest string) error {
	s.heldCheckpoint.Store(true)
	trying, stop := context.WithTimeout(ctx, s.Workspaces.Patience)
	defer stop()
	return s.Observe(rpc.Retry(trying, func() error {
		_, err := s.Journals.HoldCheckpoint(ctx, &runnerv1.HoldCheckpointRequest{Snapshot: digest, OnDisk: s.CheckpointDisk != nil})
		return err
	}))
}

// sparing is a store in which checkpoints leave room for the workspace's save, which
// stores the same files again. So no save passes the quota merely because of them.
type sparing struct {
	snapshot.Store
	attempt *attempt
}

func (s sparing) CheckRoom(ctx context.Context, bytes int64) error {
	if s.attempt.workspace.Persists() {
		bytes += min(s.attempt.checkpointed.Load()+bytes, snapshot.MaxBytes)
	}
	return s.Store.CheckRoom(ctx, bytes)
}

func (s sparing) PutPack(ctx context.Context, digest string, data []byte) error {
	if s.attempt.workspace.Persists() {
		if err := s.CheckRoom(ctx, int64(len(data))); err != nil {
			return err
		}
	}
	s.attempt.checkpointed.Add(int64(len(data)))
	return s.Store.PutPack(ctx, digest, data)
}
