package api

import (
	"cmp"
	"context"
	"errors"
	"strings"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// recorded returns an ended run whose recording is whole, or the error that says why it is not.
func (s *Server) recorded(ctx context.Context, id string) (*run.Run, error) {
	r, err := s.Store.Run(ctx, org(ctx), strings.ToUpper(id))
	if err != nil {
		return nil, err
	}
	refuse := func(why string) error {
		return fault.New(fault.Conflict, "run %s %s", r.ID, why).
			WithHint("`trestle run %s` starts a new run; `trestle runs %s` shows this one's input", r.Slug, r.ID)
	}
	switch state := r.Recording.State; {
	case !r.Ended():
		return nil, fault.New(fault.Conflict, "run %s is %s, and has a recording only once it has ended", r.ID, store.StatusName(r.Status)).
			WithHint("wait for its end, or stop it with `trestle cancel %s`", r.ID)
	case r.SessionID != "":
		return nil, fault.New(fault.Unsupported, "run %s is a turn of a conversation, and a turn keeps no recording", r.ID).WithHint("send the message again")
	case state == run.NeverKept:
		return nil, fault.New(fault.Unsupported, "run %s is a replay, and a replay keeps no recording", r.ID).WithHint("name the run that it replayed")
	case state == run.Unrecorded:
		return nil, refuse("ended under an older release of Trestle, which kept no recording")
	case state == run.GivenUp:
		return nil, refuse("has no recording any more: it was given up to make room, as the org's storage quota or its worker's disk was short")
	case state == run.FilesReset:
		return nil, refuse("has no whole recording any more: a reset of its workspace deleted the files that it started from")
	case state != run.Whole || s.Recordings.Cutoffs(s.Now()).Expired(r):
		return nil, fault.New(fault.Conflict, "the recording of run %s has expired", r.ID).
			WithHint("`trestle run %s` starts a new run; the operator can keep recordings longer with --recording-retention", r.Slug)
	}
	return r, nil
}

// whyGone turns the store's word that a recording has just been deleted into the reason.
func (s *Server) whyGone(ctx context.Context, source *run.Run, err error) error {
	if !errors.Is(err, store.ErrRecordingGone) {
		return err
	}
	_, why := s.recorded(ctx, source.ID)
	return cmp.Or(why, err)
}

// ReleaseRecordings deletes the recordings whose time is over, and lets go of the checkpoints that no run needs.
func (s *Server) ReleaseRecordings(ctx context.Context) error {
	if err := s.Store.ExpireRecordings(ctx, s.Recordings.Cutoffs(s.Now())); err != nil {
		return err
	}
	return s.releaseShelves(ctx)
}

func (s *Server) releaseShelves(ctx context.Context) error {
	now := s.Now()
	return s.Store.ReleaseShelves(ctx, now, s.Recordings.Cutoffs(now).Retryable, func(shelf store.Ref) error {
		_, err := artifactv1.NewSnapshotServiceClient(s.Artifact).ReleaseSnapshots(ctx,
			&artifactv1.ReleaseSnapshotsRequest{OrgId: shelf.OrgID, Names: []string{shelfReferences(shelf.ID)}})
		return err
	})
}

// GiveUpRecordings implements RecordingService.
func (s *Server) GiveUpRecordings(ctx context.Context, req *runnerv1.GiveUpRecordingsRequest) (*runnerv1.GiveUpRecordingsResponse, error) {
	count, err := s.Store.GiveUpRecordings(ctx, req.GetOrgId(), int(req.GetLimit()))
	if err != nil {
		return nil, err
	}
	if count > 0 {
		s.Log.InfoContext(ctx, "gave up recordings, as an org's storage quota is short", "org", req.GetOrgId(), "count", count)
	}
	// Even if this call gave up none: another may have, and not have got this far.
	if err := s.releaseShelves(ctx); err != nil {
		return nil, err
	}
	return &runnerv1.GiveUpRecordingsResponse{Count: uint32(count)}, s.ReleaseSaves(ctx)
}

// ListLastingSnapshots implements RecordingService.
func (s *Server) ListLastingSnapshots(ctx context.Context, req *runnerv1.ListLastingSnapshotsRequest) (*runnerv1.ListLastingSnapshotsResponse, error) {
	snapshots, err := s.Store.LastingSnapshots(ctx, req.GetOrgId())
	return &runnerv1.ListLastingSnapshotsResponse{Snapshots: snapshots}, err
}

// GiveUpDiskRecordings implements RecordingService.
func (s *Server) GiveUpDiskRecordings(ctx context.Context, req *runnerv1.GiveUpDiskRecordingsRequest) (*runnerv1.GiveUpDiskRecordingsResponse, error) {
	if own := org(ctx); own != "" && own != req.GetOrgId() {
		return nil, store.ErrOtherOrg
	}
	if err := s.Store.GiveUpDiskRecordings(ctx, req.GetOrgId(), req.GetDirectory()); err != nil {
		return nil, err
	}
	return &runnerv1.GiveUpDiskRecordingsResponse{}, s.releaseShelves(ctx)
}
