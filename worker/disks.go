package worker

import (
	"context"
	"errors"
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

// keptOn says which snapshots a disk must go on keeping in one of its directories.
type keptOn func(ctx context.Context, org, directory string) ([]string, error)

func (w *Worker) keptSaves(ctx context.Context, org, scope string) ([]string, error) {
	response, err := w.executor.Workspaces.Heads.ListKeptSnapshots(ctx, &runnerv1.ListKeptSnapshotsRequest{OrgId: org, ScopeId: scope})
	return response.GetSnapshots(), err
}

func (w *Worker) keptCheckpoints(ctx context.Context, org, shelf string) ([]string, error) {
	response, err := w.executor.Journals.ListCheckpoints(ctx, &runnerv1.ListCheckpointsRequest{OrgId: org, Shelf: shelf})
	return response.GetSnapshots(), err
}

// within bounds each question to the runner.
func (kept keptOn) within(ctx context.Context) func(org, directory string) ([]string, error) {
	return func(org, directory string) ([]string, error) {
		ctx, cancel := context.WithTimeout(ctx, cleanTimeout)
		defer cancel()
		return kept(ctx, org, directory)
	}
}

// cleanDisk deletes, until ctx ends, the snapshots that no history or pin has any more.
func (w *Worker) cleanDisk(ctx context.Context) {
	w.clean(ctx, "cleaning up workspaces", w.executor.Workspaces.Disk, w.keptSaves)
}

// cleanCheckpoints does the same for those that no journal needs any more.
func (w *Worker) cleanCheckpoints(ctx context.Context) {
	w.clean(ctx, "cleaning up checkpoints", w.executor.CheckpointDisk, w.keptCheckpoints)
}

func (w *Worker) clean(ctx context.Context, name string, disk *workspace.Disk, kept keptOn) {
	if disk == nil {
		return
	}
	chore.Repeat(ctx, w.config.Log, name, cleanInterval, func(ctx context.Context) error { return disk.Clean(ctx, kept.within(ctx)) })
}

// giveUpRecordings has the oldest recordings on a self-hosted disk make room for so many bytes,
// beside what --min-free-disk keeps free. If they cannot, whatever needs the room says so.
func (w *Worker) giveUpRecordings(ctx context.Context, bytes int64) {
	enough := func() bool { return !isShort(w.config.StateDir, bytes+int64(w.config.MinFreeDisk)) }
	if w.executor.CheckpointDisk == nil || enough() {
		return
	}
	withoutRecordings := func(kept keptOn) keptOn {
		return func(ctx context.Context, org, directory string) ([]string, error) {
			if _, err := w.recordings.GiveUpDiskRecordings(ctx, &runnerv1.GiveUpDiskRecordingsRequest{OrgId: org, Directory: directory}); err != nil {
				return nil, err
			}
			return kept(ctx, org, directory)
		}
	}
	err := errors.Join(
		w.executor.CheckpointDisk.CleanUntil(ctx, enough, withoutRecordings(w.keptCheckpoints).within(ctx)),
		w.executor.Workspaces.Disk.CleanUntil(ctx, enough, withoutRecordings(w.keptSaves).within(ctx)))
	if err != nil && ctx.Err() == nil {
		w.config.Log.Warn("could not give up recordings to make room", "dir", w.config.StateDir, "error", err)
	}
}
