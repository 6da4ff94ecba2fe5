package worker

import (
	"context"
	"path/filepath"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
	"github.com/trestle-run/trestle/worker/internal/workspace"
)

const (
	// cleanInterval bounds how long a reset takes to reach a self-hosted disk.
	cleanInterval = time.Minute
	// cleanTimeout is short, as saves wait while the runner is asked.
	cleanTimeout = 5 * time.Second
)

// openDisk returns nil unless the worker is self-hosted.
func openDisk(config Config) (*workspace.Disk, error) {
	if config.Pool == "" {
		return nil, nil
	}
	return workspace.OpenDisk(config.StateDir)
}

func newKeeper(config Config, conns Conns, disk *workspace.Disk, dir string) *workspace.Keeper {
	return &workspace.Keeper{
		Heads: runnerv1.NewHeadServiceClient(conns.Runner), Remote: snapshot.Remote(conns.Artifact, config.StoragePatience), Disk: disk,
		Cache: workspace.NewCache(dir, int64(config.WorkspaceCache)), Name: config.Name, SpoolDir: dir, Patience: config.StoragePatience,
	}
}

// openCheckpointDisk is openDisk for checkpoints.
func openCheckpointDisk(config Config) (*workspace.Disk, error) {
	config.StateDir = filepath.Join(config.StateDir, "checkpoints")
	return openDisk(config)
}

// cleanDisk deletes, until ctx ends, the snapshots that no history has any more.
func (w *Worker) cleanDisk(ctx context.Context) {
	keeper := w.executor.Workspaces
	w.clean(ctx, "cleaning up workspaces", keeper.Disk, func(ctx context.Context, org, scope string) ([]string, error) {
		response, err := keeper.Heads.ListKeptSnapshots(ctx, &runnerv1.ListKeptSnapshotsRequest{OrgId: org, ScopeId: scope})
		return response.GetSnapshots(), err
	})
}

// cleanCheckpoints does the same for those that no journal needs any more.
func (w *Worker) cleanCheckpoints(ctx context.Context) {
	w.clean(ctx, "cleaning up checkpoints", w.executor.CheckpointDisk, func(ctx context.Context, org, shelf string) ([]string, error) {
		response, err := w.executor.Journals.ListCheckpoints(ctx, &runnerv1.ListCheckpointsRequest{OrgId: org, Shelf: shelf})
		return response.GetSnapshots(), err
	})
}

func (w *Worker) clean(ctx context.Context, name string, disk *workspace.Disk, kept func(ctx context.Context, org, scope string) ([]string, error)) {
	if disk == nil {
		return
	}
	chore.Repeat(ctx, w.config.Log, name, cleanInterval, func(ctx context.Context) error {
		return disk.Clean(ctx, func(org, scope string) ([]string, error) {
			ctx, cancel := context.WithTimeout(ctx, cleanTimeout)
			defer cancel()
			return kept(ctx, org, scope)
		})
	})
}
