package api

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/fork"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// pointsPageBytes keeps a page from needing room as a large message.
const pointsPageBytes = rpc.LargeBytes / 2

// ListForkPoints implements ForkService.
func (s *Server) ListForkPoints(ctx context.Context, req *runnerv1.ListForkPointsRequest) (*runnerv1.ListForkPointsResponse, error) {
	source, err := s.recorded(ctx, req.GetRunId())
	if err != nil {
		return nil, err
	}
	outline, err := s.outline(ctx, source)
	if err != nil {
		return nil, err
	}
	resp, points := new(runnerv1.ListForkPointsResponse), outline.Points()
	next, _ := strconv.Atoi(req.GetPageToken()) // It has only digits, or none.
	for size := 0; next < len(points) && size < pointsPageBytes; next++ {
		resp.Points, size = append(resp.Points, points[next]), size+proto.Size(points[next])
	}
	if next < len(points) {
		resp.NextPageToken = strconv.Itoa(next)
	}
	return resp, nil
}

// outline makes sure that no sweep took a part of the journal while it was read.
func (s *Server) outline(ctx context.Context, source *run.Run) (*fork.Recording, error) {
	outline, err := s.Store.Outline(ctx, source)
	if err == nil {
		_, err = s.recorded(ctx, source.ID)
	}
	return outline, err
}

// ForkRun implements ForkService.
func (s *Server) ForkRun(ctx context.Context, req *runnerv1.ForkRunRequest) (*runnerv1.ForkRunResponse, error) {
	hash := launch.Hash("fork", strings.ToUpper(req.GetRunId()), req.GetFrom(), req.GetEnvironment(), req.GetModel(), req.GetProvider(),
		fmt.Sprint(req.GetLatest(), req.GetSaveWorkspace(), req.GetNotify()))
	f, err := s.prepareFork(ctx, req, hash)
	if req.GetDryRun() {
		if err != nil {
			return nil, err
		}
		return &runnerv1.ForkRunResponse{Plan: f.plan.ForkPlan}, nil
	}
	var r *run.Run
	if err == nil {
		r, err = f.run, s.startFork(ctx, req, f)
	}
	if r, err = s.orRepeat(ctx, r, err, req.GetRequestId(), hash, errUsedForAnotherRun(req.GetRequestId())); err != nil {
		return nil, err
	}
	shown, err := s.show(ctx, r.ID, false)
	return &runnerv1.ForkRunResponse{Run: shown}, err
}

// preparedFork is a fork that the caller may start, and that has yet to be stored.
type preparedFork struct {
	run, source *run.Run
	plan        *fork.Plan
	payloads    store.Payloads
}

func (s *Server) prepareFork(ctx context.Context, req *runnerv1.ForkRunRequest, hash string) (*preparedFork, error) {
	if req.GetProvider() != "" && req.GetModel() == "" {
		return nil, fault.New(fault.Validation, "a fork's provider needs a model").WithHint("name a model too, or leave out the provider")
	}
	source, err := s.recorded(ctx, req.GetRunId())
	if err != nil {
		return nil, err
	}
	if source.Variant.GetEvaluation() != nil {
		return nil, fault.New(fault.Unsupported, "run %s belongs to an evaluation, and cannot be forked", source.ID).WithHint("run the evaluation again")
	}
	launching, err := s.forkTarget(ctx, req, source)
	if err != nil {
		return nil, err
	}
	outline, err := s.outline(ctx, source)
	if err != nil {
		return nil, err
	}
	var otherVersion uint32
	if number := launching.Version.Number; number != source.Version {
		otherVersion = number
	}
	plan, err := outline.Plan(source.ID, req.GetFrom(), launching.Environment.ID != source.EnvironmentID, otherVersion)
	if err != nil {
		return nil, err
	}
	if launching.Payloads, err = s.Store.Payloads(ctx, source, store.Input, store.RequestBody, store.Script); err != nil {
		return nil, err
	}
	if req.GetModel() != "" {
		launching.Script = ""
	}
	if err := s.mayScript(ctx, launching); err != nil {
		return nil, err
	}
	launching.RequestID, launching.RequestHash, launching.Variant = req.GetRequestId(), hash, forkVariant(req, source, plan)
	r, err := launch.Prepare(ctx, launching, s.Now())
	if err != nil {
		return nil, err
	}
	if r.WorkspaceKey != source.WorkspaceKey && !plan.GetOtherEnvironment() {
		return nil, fault.New(fault.Conflict, "version %d has another workspace key than run %s had, and so cannot read its files", r.Version, source.ID).
			WithHint("leave out --latest, or start a new run")
	}
	if !r.Discards && !plan.GetOtherEnvironment() {
		if err := s.Store.CheckForkMaySave(ctx, source); err != nil {
			return nil, err
		}
	}
	r.Fork(source, !plan.GetOtherEnvironment(), s.Now())
	return &preparedFork{run: r, source: source, plan: plan, payloads: launching.Payloads}, nil
}

// forkTarget finds where a fork runs and which version, and checks that the caller may do that.
func (s *Server) forkTarget(ctx context.Context, req *runnerv1.ForkRunRequest, source *run.Run) (target launch.Request, err error) {
	target = launch.Request{Actor: userActor(ctx), Tags: source.Tags.Values, Priority: source.Priority, Immediate: true}
	recordedIn := store.EnvironmentOf(source)
	if err := s.mayStart(ctx, recordedIn); err != nil {
		return target, err
	}
	if target.Workflow, err = s.Store.Workflow(ctx, org(ctx), source.WorkflowID); err != nil {
		return target, err
	}
	if target.Environment, err = s.environment(ctx, cmp.Or(req.GetEnvironment(), source.Environment)); err != nil {
		return target, err
	}
	if target.Version, err = s.retriedVersion(ctx, target.Workflow, target.Environment, source, req.GetLatest()); err != nil {
		return target, err
	}
	if target.Version.Number == source.Version {
		return target, nil
	}
	// Recorded responses can hold credentials, and other code could print them.
	return target, s.mayRelease(ctx, recordedIn, "forking its runs with another version")
}

func forkVariant(req *runnerv1.ForkRunRequest, source *run.Run, plan *fork.Plan) *runnerv1.Variant {
	v := &runnerv1.Variant{
		DiscardWorkspace: !req.GetSaveWorkspace(), Quiet: !req.GetNotify(), Model: req.GetModel(), Provider: req.GetProvider(),
		Fork: &runnerv1.Fork{SourceRunId: source.ID, Point: plan.GetPoint()},
	}
	if v.GetModel() == "" { // A fork of a fork goes on with its model.
		v.Model, v.Provider = source.Variant.GetModel(), source.Variant.GetProvider()
	}
	return v
}

func (s *Server) startFork(ctx context.Context, req *runnerv1.ForkRunRequest, f *preparedFork) error {
	if count := f.plan.GetWriteCount(); count > 0 && !req.GetConfirmWrites() {
		return fault.New(fault.Conflict, "this fork may repeat writes to the outside (%d), of which the first is %s", count, f.plan.GetWrites()[0].GetLabel()).
			WithHint("add --yes to go ahead (in the API, confirmWrites; dryRun lists them all)")
	}
	if err := s.Room(f.run.OrgID); err != nil {
		return err
	}
	if req.GetRequestId() != "" { // A repeat starts nothing, so the log must not list it.
		if first, err := s.Store.RunByRequest(ctx, f.run.OrgID, req.GetRequestId()); first != nil || err != nil {
			return cmp.Or(err, store.ErrRequestTaken)
		}
	}
	target := fmt.Sprintf("%s (%s version %d in %s) from %.60q as %s (version %d in %s)", f.source.ID, f.source.Slug, f.source.Version,
		store.EnvironmentOf(f.source).Word(), f.plan.GetPoint(), f.run.ID, f.run.Version, store.EnvironmentOf(f.run).Word())
	if err := s.audit(ctx, "run.fork", target); err != nil {
		return err
	}
	return s.whyGone(ctx, f.source, s.Store.CreateFork(ctx, f.run, f.source, f.plan, f.payloads))
}

// spareForkedWorkspace keeps a run that a fork led to from saving over the workspace that the fork may not.
func (s *Server) spareForkedWorkspace(ctx context.Context, parent *run.Run, child *launch.Request) (err error) {
	root := parent
	if parent.RootID != "" {
		if root, err = s.Store.Run(ctx, parent.OrgID, parent.RootID); fault.Is(err, fault.NotFound) {
			root = parent
		} else if err != nil {
			return err
		}
	}
	if root.Discards && root.WorkflowID == child.Workflow.ID && child.Variant == nil {
		child.Variant = &runnerv1.Variant{DiscardWorkspace: true, Quiet: root.Variant.GetQuiet()}
	}
	return nil
}
