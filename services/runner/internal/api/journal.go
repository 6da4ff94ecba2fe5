package api

import (
	"context"
	"errors"
	"strings"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

func shelfReferences(shelf string) string { return "checkpoints/" + shelf + "/" }

// HoldCheckpoint implements JournalService.
func (s *Server) HoldCheckpoint(ctx context.Context, req *runnerv1.HoldCheckpointRequest) (*runnerv1.HoldCheckpointResponse, error) {
	r, err := s.self(ctx)
	if err == nil {
		err = s.Store.AddCheckpoint(ctx, r, req.GetSnapshot()) // First, so that no reference is ever forgotten.
	}
	if err != nil || req.GetOnDisk() {
		return &runnerv1.HoldCheckpointResponse{}, err
	}
	_, err = artifactv1.NewSnapshotServiceClient(s.Artifact).HoldSnapshot(ctx, &artifactv1.HoldSnapshotRequest{
		OrgId: r.OrgID, Name: shelfReferences(r.Shelf()) + strings.TrimPrefix(req.GetSnapshot(), "sha256:"), Snapshot: req.GetSnapshot(),
	})
	// If the run has ended meanwhile, its shelf may have been released too early.
	if _, over := s.self(ctx); over != nil {
		err = errors.Join(over, s.Store.AddCheckpoint(context.WithoutCancel(ctx), r, req.GetSnapshot()))
	}
	return &runnerv1.HoldCheckpointResponse{}, err
}

// ListCheckpoints implements JournalService.
func (s *Server) ListCheckpoints(ctx context.Context, req *runnerv1.ListCheckpointsRequest) (*runnerv1.ListCheckpointsResponse, error) {
	if own := org(ctx); own != "" && own != req.GetOrgId() {
		return nil, store.ErrOtherOrg
	}
	kept, err := s.Store.Checkpoints(ctx, store.Ref{OrgID: req.GetOrgId(), ID: req.GetShelf()})
	return &runnerv1.ListCheckpointsResponse{Snapshots: kept}, err
}

// ReadJournal implements JournalService.
func (s *Server) ReadJournal(ctx context.Context, req *runnerv1.ReadJournalRequest) (*runnerv1.ReadJournalResponse, error) {
	r, err := s.self(ctx)
	if err != nil {
		return nil, err
	}
	records, err := s.Store.Journal(ctx, r, req.GetAfter())
	return &runnerv1.ReadJournalResponse{Records: records}, err
}
