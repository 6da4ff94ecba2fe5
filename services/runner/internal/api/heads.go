package api

import (
	"context"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// firstHead is the head that a claimed run first sees. It costs nothing unless the
// claim saw that the scope is stored.
func (s *Server) firstHead(ctx context.Context, r *run.Run) (*runnerv1.Head, error) {
	if !r.HasWorkspace {
		return (&run.Workspace{Scope: r.Scope()}).Head(), nil
	}
	w, err := s.Store.Workspace(ctx, r.Scope())
	if err != nil {
		return nil, err
	}
	return w.Head(), nil
}

// descriptorFor is a run's descriptor. A save drops what it does not list, so a
// version that is not the current one also keeps all that the current one keeps.
func (s *Server) descriptorFor(ctx context.Context, r *run.Run, v *store.Version, head *runnerv1.Head) (string, error) {
	own := v.Descriptor.Workspace.Persist
	if head.GetSnapshot() == "" || own.All || len(own.Paths)+len(head.GetMemory()) == 0 {
		return v.DescriptorJSON, nil
	}
	w, err := s.Store.Workflow(ctx, r.OrgID, r.WorkflowID)
	if err != nil {
		return "", err
	}
	current, err := s.Store.Current(ctx, w, r.EnvironmentID)
	if err != nil || current == nil || current.Number == v.Number {
		return v.DescriptorJSON, err
	}
	widened := *v.Descriptor
	widened.Workspace.Persist = own.Union(current.Descriptor.Workspace.Persist)
	return string(widened.JSON()), nil
}

// GetHead implements HeadService.
func (s *Server) GetHead(ctx context.Context, _ *runnerv1.GetHeadRequest) (*runnerv1.GetHeadResponse, error) {
	r, err := s.self(ctx)
	if err != nil {
		return nil, err
	}
	w, err := s.Store.Workspace(ctx, r.Scope())
	if err != nil {
		return nil, err
	}
	return &runnerv1.GetHeadResponse{Head: w.Head()}, nil
}

// MoveHead implements HeadService.
func (s *Server) MoveHead(ctx context.Context, req *runnerv1.MoveHeadRequest) (*runnerv1.MoveHeadResponse, error) {
	for _, dir := range req.GetMemory() {
		if err := descriptor.CheckPath(dir); err != nil {
			return nil, fault.New(fault.Validation, "the memory directory %q %v", dir, err)
		}
	}
	r, err := s.self(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.Store.CheckMaySave(ctx, r); err != nil {
		return nil, err
	}
	w, err := s.Store.Workspace(ctx, r.Scope())
	if err == nil {
		err = w.Admit(req)
	}
	if err != nil {
		return nil, err
	}
	// Nothing has changed, or this is a repeat of a call whose answer was lost.
	unchanged, own := w.Has(req), req.GetOwnSnapshot()
	if unchanged && own == r.Pin.Saved || !unchanged && w.Number != req.GetParent() {
		return &runnerv1.MoveHeadResponse{Moved: unchanged, Head: w.Head()}, nil
	}
	landing := store.Landing{Scope: w.Scope, RunID: r.ID, Attempt: access.From(ctx).GetAttempt().GetNumber(), Request: req}
	if !unchanged {
		save := &runnerv1.WorkspaceSave{Snapshot: req.GetSnapshot(), Bytes: req.GetBytes(), Files: req.GetFiles(), RunId: r.ID}
		if landing.HeadID, err = s.beginSave(ctx, save, req.GetDiskId()); err != nil {
			return nil, err
		}
	}
	if own != "" && own != req.GetSnapshot() && own != r.Pin.Saved {
		if landing.OwnID, err = s.beginSave(ctx, &runnerv1.WorkspaceSave{Snapshot: own, RunId: r.ID}, req.GetDiskId()); err != nil {
			return nil, err
		}
	}
	w, moved, err := s.Store.LandSave(ctx, landing)
	if err != nil {
		return nil, err
	}
	return &runnerv1.MoveHeadResponse{Moved: moved, Head: w.Head()}, nil
}

func reference(saveID string) string { return "saves/" + saveID }

// beginSave makes sure that a snapshot is stored and stays so, before any head
// or pin names it. A self-hosted disk sees to that itself.
func (s *Server) beginSave(ctx context.Context, save *runnerv1.WorkspaceSave, diskID string) (id string, err error) {
	save.SaveTime = timestamppb.New(s.Now())
	if id, err = s.Store.BeginSave(ctx, org(ctx), save); err != nil || diskID != "" {
		return id, err
	}
	_, err = artifactv1.NewSnapshotServiceClient(s.Artifact).HoldSnapshot(ctx, &artifactv1.HoldSnapshotRequest{
		OrgId: org(ctx), Name: reference(id), Snapshot: save.GetSnapshot(),
	})
	return id, err
}

// ReleaseSaves lets the artifact service clean up the saves that have left a
// history, or never entered one, once no run has them pinned.
func (s *Server) ReleaseSaves(ctx context.Context) error {
	now := s.Now()
	for {
		dropped, err := s.Store.DroppedSaves(ctx, now)
		if err != nil || len(dropped) == 0 {
			return err
		}
		for org, ids := range dropped {
			if err := s.Store.Isolate(ctx, store.ReleaseSaves, org, now, func() error { return s.releaseSaves(ctx, org, ids) }); err != nil {
				return err
			}
		}
	}
}

func (s *Server) releaseSaves(ctx context.Context, org string, ids []string) error {
	request := &artifactv1.ReleaseSnapshotsRequest{OrgId: org}
	for _, id := range ids {
		request.Names = append(request.Names, reference(id))
	}
	if _, err := artifactv1.NewSnapshotServiceClient(s.Artifact).ReleaseSnapshots(ctx, request); err != nil {
		return err
	}
	return s.Store.ForgetSaves(ctx, ids)
}

// ListKeptSnapshots implements HeadService.
func (s *Server) ListKeptSnapshots(ctx context.Context, req *runnerv1.ListKeptSnapshotsRequest) (*runnerv1.ListKeptSnapshotsResponse, error) {
	if own := org(ctx); own != "" && own != req.GetOrgId() {
		return nil, store.ErrOtherOrg
	}
	kept, err := s.Store.KeptSnapshots(ctx, req.GetOrgId(), req.GetScopeId())
	return &runnerv1.ListKeptSnapshotsResponse{Snapshots: kept}, err
}

// awaitedDisk says why a queued run waits, if that is for the worker which keeps its workspace.
func (s *Server) awaitedDisk(ctx context.Context, r *run.Run, placement run.Placement, workers []*runnerv1.Worker) (string, error) {
	if placement.Pool == "" {
		return "", nil
	}
	w, err := s.Store.Workspace(ctx, r.Scope())
	if err != nil || w.DiskID == "" || slices.ContainsFunc(workers, func(worker *runnerv1.Worker) bool {
		return worker.GetOnline() && worker.GetInfo().GetDiskId() == w.DiskID && placement.Fits(worker.GetInfo())
	}) {
		return "", err
	}
	return "its workspace is kept by the worker " + w.Worker + ", which is offline or does not fit the run; " +
		"start that worker, or give up the files with `trestle workspace reset`", nil
}
