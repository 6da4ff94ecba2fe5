package attempt

import (
	"context"
	"os"
	"path/filepath"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/rpc"
	"github.com/trestle-run/trestle/internal/snapshot"
	"github.com/trestle-run/trestle/services/runner/worker/internal/checkpoint"
)

func (a *attempt) checkpoints(root *os.Root, env *environment) *checkpoint.Keeper {
	return checkpoint.New(checkpoint.Config{
		Root: root, Vault: vault{a}, SpoolDir: filepath.Dir(a.process.Dirs.Workspace),
		Epoch: a.journal.Checkpoints, Redactor: a.mask.Redactor, Secrets: env.secrets,
	})
}

// vault is the artifact service, or a self-hosted worker's own disk.
type vault struct{ *attempt }

func (v vault) DiskID() string { return v.CheckpointDisk.ID() }

func (v vault) Open() (snapshot.Store, func(), error) {
	if v.CheckpointDisk == nil {
		return v.Workspaces.Remote, func() {}, nil
	}
	return v.CheckpointDisk.Shelf(v.assignment.GetOrgId(), v.assignment.GetCheckpointShelf())
}

func (v vault) Hold(ctx context.Context, digest string) error {
	trying, stop := context.WithTimeout(ctx, v.Workspaces.Patience)
	defer stop()
	return v.heed(rpc.Retry(trying, func() error {
		_, err := v.Journals.HoldCheckpoint(ctx, &runnerv1.HoldCheckpointRequest{Snapshot: digest, OnDisk: v.CheckpointDisk != nil})
		return err
	}))
}
