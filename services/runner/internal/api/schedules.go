package api

import (
	"cmp"
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/clock"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// ListSchedules implements ScheduleService.
func (s *Server) ListSchedules(ctx context.Context, req *runnerv1.ListSchedulesRequest) (*runnerv1.ListSchedulesResponse, error) {
	workflowID, err := s.filterID(ctx, req.GetWorkflow())
	if err != nil {
		return nil, err
	}
	schedules, err := s.Store.Schedules(ctx, org(ctx), workflowID, database.IDsBefore(req.GetPageToken()), database.PageLimit(req.GetPageSize()))
	if err != nil {
		return nil, err
	}
	resp := &runnerv1.ListSchedulesResponse{}
	schedules, resp.NextPageToken = database.Page(schedules, req.GetPageSize(), func(s *store.Schedule) string { return s.ID })
	for _, schedule := range schedules {
		w, err := s.Store.Workflow(ctx, org(ctx), schedule.WorkflowID)
		if err != nil {
			return nil, err
		}
		shown := &runnerv1.Schedule{
			Id: schedule.ID, Workflow: w.Slug, When: schedule.When, MakerId: schedule.MakerID, Environment: schedule.Environment, Paused: schedule.Paused,
		}
		released, err := s.Store.Current(ctx, w, schedule.EnvironmentID)
		if err != nil {
			return nil, err
		}
		if rule, err := clock.Parse(schedule.When); err == nil && released != nil && w.Enabled && !schedule.Paused {
			// The stored time is past while no server is up.
			_, _, next := rule.Plan(time.UnixMicro(schedule.NextAt), s.Now(), time.Time{})
			for ; !next.IsZero() && len(shown.NextTimes) < 3; next = rule.Next(next) {
				shown.NextTimes = append(shown.NextTimes, timestamppb.New(next))
			}
		}
		resp.Schedules = append(resp.Schedules, shown)
	}
	return resp, nil
}

// CreateSchedule implements ScheduleService.
func (s *Server) CreateSchedule(ctx context.Context, req *runnerv1.CreateScheduleRequest) (*runnerv1.CreateScheduleResponse, error) {
	caller := access.From(ctx)
	w, err := s.Store.Workflow(ctx, org(ctx), req.GetWorkflow())
	if err != nil {
		return nil, err
	}
	env, err := s.environment(ctx, req.GetEnvironment())
	if err != nil {
		return nil, err
	}
	v, err := s.callable(ctx, w, env, 0, false)
	if err != nil {
		return nil, err
	}
	rule, err := madeRule(req.GetWhen())
	if err := cmp.Or(checkInput(req.GetInputJson()), err); err != nil {
		return nil, err
	}
	if err := v.Signature.CheckInput(w.Slug, req.GetInputJson()); err != nil {
		return nil, err
	}
	id := rpc.NewID()
	schedule := &store.Schedule{
		ID: id, OrgID: w.OrgID, WorkflowID: w.ID, Fingerprint: id, MakerID: caller.GetKey().GetId(),
		When: req.GetWhen(), Input: req.GetInputJson(), NextAt: rule.First(s.Now()).UnixMicro(),
		EnvironmentID: env.ID, Environment: env.Name, Starters: caller.GetKey().GetId() + " " + caller.GetKey().GetMakerId(),
	}
	if err := s.audit(ctx, "schedule.create", id); err != nil {
		return nil, err
	}
	_, err = s.Store.CreateSchedule(ctx, schedule)
	return &runnerv1.CreateScheduleResponse{Id: id}, err
}

// madeRule reads the rule of a schedule that is in no descriptor.
func madeRule(when *runnerv1.When) (clock.Rule, error) {
	rule, err := clock.Parse(when)
	if rule.SubMinute() {
		err = fault.New(fault.Validation, "a schedule may fire at most once a minute").WithHint("for less, loop with sleep() in one run")
	}
	return rule, err
}

// changeable returns a schedule in whose environment the caller may start runs.
func (s *Server) changeable(ctx context.Context, id string) (*store.Schedule, error) {
	schedule, err := s.Store.Schedule(ctx, org(ctx), strings.ToUpper(id))
	if err != nil {
		return nil, err
	}
	return schedule, s.mayStart(ctx, store.Environment{ID: schedule.EnvironmentID, Name: schedule.Environment})
}

// SetSchedulePaused implements ScheduleService.
func (s *Server) SetSchedulePaused(ctx context.Context, req *runnerv1.SetSchedulePausedRequest) (*runnerv1.SetSchedulePausedResponse, error) {
	schedule, err := s.changeable(ctx, req.GetId())
	if err != nil {
		return nil, err
	}
	rule, err := clock.Parse(schedule.When)
	if err != nil {
		return nil, err
	}
	action := "schedule.resume"
	if req.GetPaused() {
		action = "schedule.pause"
	}
	if err := s.audit(ctx, action, schedule.ID); err != nil {
		return nil, err
	}
	return &runnerv1.SetSchedulePausedResponse{}, s.Store.SetPaused(ctx, schedule.ID, req.GetPaused(), rule.First(s.Now()))
}

// DeleteSchedule implements ScheduleService.
func (s *Server) DeleteSchedule(ctx context.Context, req *runnerv1.DeleteScheduleRequest) (*runnerv1.DeleteScheduleResponse, error) {
	schedule, err := s.changeable(ctx, req.GetId())
	if err != nil {
		return nil, err
	}
	if schedule.MakerID == "" {
		return nil, fault.New(fault.Conflict, "the schedule %s is a trigger in its workflow's descriptor", schedule.ID).
			WithHint("remove it there and deploy, or run `trestle schedules pause %s`", schedule.ID)
	}
	if err := s.audit(ctx, "schedule.delete", schedule.ID); err != nil {
		return nil, err
	}
	return &runnerv1.DeleteScheduleResponse{}, s.Store.DeleteSchedule(ctx, schedule.ID)
}
