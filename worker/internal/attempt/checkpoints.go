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
		return s.Workspaces.Remote, func() {}, nil
	}
	return s.CheckpointDisk.Shelf(s.assignment.GetOrgId(), s.assignment.GetCheckpointShelf())
}

func (s storage) Hold(ctx context.Context, digest string) error {
	trying, stop := context.WithTimeout(ctx, s.Workspaces.Patience)
	defer stop()
	return s.Observe(rpc.Retry(trying, func() error {
		_, err := s.Journals.HoldCheckpoint(ctx, &runnerv1.HoldCheckpointRequest{Snapshot: digest, OnDisk: s.CheckpointDisk != nil})
		return err
	}))
}
