package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/clientview"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// GetRun implements RunService.
func (s *Server) GetRun(ctx context.Context, req *runnerv1.GetRunRequest) (*runnerv1.GetRunResponse, error) {
	shown, err := s.show(ctx, strings.ToUpper(req.GetId()), req.GetWait())
	return &runnerv1.GetRunResponse{Run: shown}, err
}

// show reads a whole run, if asked only once it has ended.
func (s *Server) show(ctx context.Context, id string, wait bool) (*runnerv1.Run, error) {
	var r *run.Run
	err := s.await(ctx, store.StatusTopic(id), nil, func() (done bool, err error) {
		r, err = s.readRun(ctx, id)
		return err == nil && (!wait || r.Ended()), err
	})
	if err != nil {
		return nil, err
	}
	payloads, err := s.Store.Payloads(ctx, r, store.Input, store.Output)
	if err != nil {
		return nil, err
	}
	return s.whole(ctx, r, payloads)
}

// whole returns a run with its payloads, as the caller may see it.
func (s *Server) whole(ctx context.Context, r *run.Run, payloads store.Payloads) (*runnerv1.Run, error) {
	shown, err := s.summaries(ctx, r)
	if err != nil {
		return nil, err
	}
	shown[0].InputJson, shown[0].Troubles = payloads.Input, r.Troubles
	if !r.Waiting() {
		shown[0].Troubles.NotParked = ""
	}
	if r.Status == run.Completed {
		shown[0].OutputJson = cmp.Or(payloads.Output, "null")
	}
	return clientview.Run(clientOf(ctx), shown[0]), nil
}

// CancelRun implements RunService.
func (s *Server) CancelRun(ctx context.Context, req *runnerv1.CancelRunRequest) (*runnerv1.CancelRunResponse, error) {
	r, err := s.controllable(ctx, strings.ToUpper(req.GetId()))
	if err != nil {
		return nil, err
	}
	r, err = s.Store.Update(ctx, r.OrgID, r.ID, func(r *run.Run) error { return r.Cancel(s.Now()) })
	if err != nil {
		return nil, err
	}
	return &runnerv1.CancelRunResponse{Run: runProto(r)}, nil
}

// summaries returns runs without their payloads, and says of each queued one why it waits.
func (s *Server) summaries(ctx context.Context, runs ...*run.Run) (shown []*runnerv1.Run, err error) {
	var workers []*runnerv1.Worker
	if slices.ContainsFunc(runs, func(r *run.Run) bool { return r.Status == run.Queued }) {
		if workers, err = s.Store.Workers(ctx, org(ctx), s.Now()); err != nil {
			return nil, err
		}
	}
	for i, r := range runs {
		if shown = append(shown, runProto(r)); r.Status != run.Queued {
			continue
		}
		if err := s.explainQueued(ctx, r, workers, shown[i]); err != nil {
			return nil, err
		}
	}
	return shown, nil
}

// explainQueued says what a queued run waits for.
func (s *Server) explainQueued(ctx context.Context, r *run.Run, workers []*runnerv1.Worker, shown *runnerv1.Run) (err error) {
	v, err := s.Store.Version(ctx, r.WorkflowID, r.Version)
	if err != nil {
		return err
	}
	if r.Blocked && r.Hold == run.ForLane {
		if shown.BehindRunId, err = s.Store.LaneHolder(ctx, r.Lane); err != nil {
			return err
		}
	}
	placement := run.PlacementOf(v.Descriptor, r.Variant)
	fitting := slices.DeleteFunc(slices.Clone(workers), func(w *runnerv1.Worker) bool { return !w.GetOnline() || !placement.Fits(w.GetInfo()) })
	if len(fitting) == 0 {
		shown.QueuedReason = placement.Unmet()
	} else if shown.QueuedReason, err = s.awaitedDisk(ctx, r, placement, workers); err != nil {
		return err
	}
	shown.NeedsWorker = shown.GetQueuedReason() != ""
	switch {
	case shown.GetNeedsWorker():
	case r.Blocked:
		shown.QueuedReason = heldBack(r, v.Descriptor, shown.GetBehindRunId())
	case slices.ContainsFunc(fitting, func(w *runnerv1.Worker) bool { return w.GetInfo().GetBusyReason() == "" }):
		shown.QueuedReason = "it waits its turn at a worker that has room"
	case len(fitting) == 1:
		shown.QueuedReason = fmt.Sprintf("the worker %s is busy: %s", fitting[0].GetInfo().GetName(), fitting[0].GetInfo().GetBusyReason())
	default:
		shown.QueuedReason = fmt.Sprintf("all %d workers that can take it are busy, %s as %s", len(fitting), fitting[0].GetInfo().GetName(), fitting[0].GetInfo().GetBusyReason())
	}
	return nil
}

func heldBack(r *run.Run, d *descriptor.Descriptor, behind string) string {
	switch {
	case r.Hold == run.ForDebounce:
		return fmt.Sprintf("its debounce holds it until %s, and a newer run may take its place", time.UnixMicro(r.WakeAt).UTC().Format(time.RFC3339))
	case r.Hold == run.ForRate:
		return fmt.Sprintf("its rate of %d per %s is used up", d.Rate.Limit, d.Rate.Per)
	case d.Concurrency.AtOnce() > 1:
		return fmt.Sprintf("its concurrency lets %d runs go at a time, and the oldest of those is run %s", d.Concurrency.AtOnce(), behind)
	}
	return "its concurrency lets one run go at a time, and it is behind run " + behind
}

func runProto(r *run.Run) *runnerv1.Run {
	return &runnerv1.Run{
		Id: r.ID, Status: r.ShownStatus(), Parked: r.Parked(), Workflow: r.Slug, WorkflowId: r.WorkflowID, WorkflowVersion: r.Version,
		Environment: r.Environment, Error: r.Error, Attempt: r.Attempt, Usage: r.Usage, Scripted: r.Scripted, ParentRunId: r.ParentID,
		Variant: r.Variant, RetryOfRunId: r.RetryOf, SessionId: r.SessionID, Troubles: &runnerv1.Troubles{FailedBranches: r.Troubles.GetFailedBranches()},
		Tags: r.Tags.Values, Priority: r.Priority, Retries: r.Retries, Deadline: database.Timestamp(r.Deadline),
		CreateTime: database.Timestamp(r.CreatedAt), StartTime: database.Timestamp(r.StartedAt), EndTime: database.Timestamp(r.EndedAt),
	}
}

var defaultChannels = []runnerv1.Channel{runnerv1.Channel_CHANNEL_LIFECYCLE, runnerv1.Channel_CHANNEL_PHASE, runnerv1.Channel_CHANNEL_OUTPUT}

// StreamEvents implements RunService.
func (s *Server) StreamEvents(req *runnerv1.StreamEventsRequest, stream runnerv1.RunService_StreamEventsServer) error {
	ctx, id, after, channels := stream.Context(), strings.ToUpper(req.GetRunId()), req.GetAfterCursor(), req.GetChannels()
	if len(channels) == 0 {
		channels = defaultChannels
	}
	return s.await(ctx, store.EventsTopic(id), nil, func() (bool, error) {
		// The run first: its events up to its cursor committed with it.
		r, err := s.readRun(ctx, id)
		for err == nil && after < r.Cursor {
			var events []*runnerv1.Event
			if events, err = s.Store.Events(ctx, r, channels, after); len(events) == 0 {
				after = r.Cursor
			} else if err == nil {
				after = events[len(events)-1].GetCursor()
				if events = clientview.Events(clientOf(ctx), events); len(events) > 0 {
					err = stream.Send(&runnerv1.StreamEventsResponse{Events: events})
				}
			}
		}
		return err == nil && (!req.GetFollow() || r.Ended()), err
	})
}
