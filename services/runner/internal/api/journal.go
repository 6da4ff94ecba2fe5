package api

import (
	"context"
	"errors"
	"strings"
	"time"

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

// ReleaseCheckpoints lets go of those of runs that have ended, keeping a failed
// run's for a while, for a retry. Its pin and the sealed parts of its records go with them.
func (s *Server) ReleaseCheckpoints(ctx context.Context, afterFailure time.Duration) error {
	cutoff := s.Now().Add(-afterFailure)
	if err := s.Store.ExpireSealed(ctx, cutoff); err != nil {
		return err
	}
	if err := s.Store.ExpirePins(ctx, cutoff); err != nil {
		return err
	}
	return s.Store.ReleaseShelves(ctx, cutoff, func(shelf store.Ref) error {
		_, err := artifactv1.NewSnapshotServiceClient(s.Artifact).ReleaseSnapshots(ctx,
			&artifactv1.ReleaseSnapshotsRequest{OrgId: shelf.OrgID, Names: []string{shelfReferences(shelf.ID)}})
		return err
	})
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
