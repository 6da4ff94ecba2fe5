package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// workspace reads the scope that a request names.
func (s *Server) workspace(ctx context.Context, named *runnerv1.WorkspaceScope) (*run.Workspace, error) {
	workflow, err := s.Store.Workflow(ctx, org(ctx), named.GetWorkflow())
	if err != nil {
		return nil, err
	}
	scope := run.Scope{OrgID: workflow.OrgID, WorkflowID: workflow.ID, EnvironmentID: strings.ToUpper(named.GetEnvironment()), Key: named.GetKey()}
	w, err := s.Store.Workspace(ctx, scope)
	if err != nil || scope.EnvironmentID == "" || w.Environment != "" { // The base, or a stored scope by its environment's ID.
		return w, err
	}
	found, err := authv1.NewEnvironmentServiceClient(s.Auth).ResolveEnvironment(ctx, &authv1.ResolveEnvironmentRequest{OrgId: scope.OrgID, Name: named.GetEnvironment()})
	if fault.Is(err, fault.NotFound) { // A workspace outlasts its environment, and still takes up the quota.
		if id, err := s.Store.EnvironmentCalled(ctx, scope, named.GetEnvironment()); err != nil {
			return nil, err
		} else if scope.EnvironmentID = id; id != "" {
			return s.Store.Workspace(ctx, scope)
		}
	}
	if err != nil {
		return nil, err
	}
	scope.EnvironmentID, scope.Environment = found.GetEnvironment().GetId(), found.GetEnvironment().GetName()
	return s.Store.Workspace(ctx, scope)
}

func (s *Server) history(ctx context.Context, named *runnerv1.WorkspaceScope) (*run.Workspace, []*runnerv1.WorkspaceSave, error) {
	w, err := s.workspace(ctx, named)
	if err != nil {
		return nil, nil, err
	}
	history, err := s.Store.History(ctx, w.Scope, store.HistoryLength)
	return w, history, err
}

// findSave returns the place of a save in a history; 0 stands for the head.
func findSave(history []*runnerv1.WorkspaceSave, number int64) (int, error) {
	i := slices.IndexFunc(history, func(save *runnerv1.WorkspaceSave) bool { return number == 0 || save.GetNumber() == number })
	switch {
	case len(history) == 0:
		return 0, fault.New(fault.NotFound, "that workspace is empty").WithHint("`trestle workspace show WORKFLOW` lists those that are not")
	case i < 0:
		return 0, fault.New(fault.NotFound, "the workspace has no save %d", number).
			WithHint("its history has %d to %d", history[len(history)-1].GetNumber(), history[0].GetNumber())
	}
	return i, nil
}

func workspaceProto(w *run.Workspace, history []*runnerv1.WorkspaceSave) *runnerv1.Workspace {
	shown := &runnerv1.Workspace{Environment: w.Environment, EnvironmentId: w.EnvironmentID, Key: w.Key, Memory: w.Memory, Worker: w.Worker}
	if len(history) > 0 {
		shown.Head = history[0]
	}
	return shown
}

func auditTarget(named *runnerv1.WorkspaceScope) string {
	target := named.GetWorkflow() + " in " + cmp.Or(named.GetEnvironment(), "(base)")
	if named.GetKey() != "" {
		target += fmt.Sprintf(", key %.60q", named.GetKey())
	}
	return target
}

// ListWorkspaces implements WorkspaceService.
func (s *Server) ListWorkspaces(ctx context.Context, req *runnerv1.ListWorkspacesRequest) (*runnerv1.ListWorkspacesResponse, error) {
	workflow, err := s.Store.Workflow(ctx, org(ctx), req.GetWorkflow())
	if err != nil {
		return nil, err
	}
	all, err := s.Store.Workspaces(ctx, workflow, req.GetPageToken(), database.PageLimit(req.GetPageSize()))
	if err != nil {
		return nil, err
	}
	resp := &runnerv1.ListWorkspacesResponse{}
	all, resp.NextPageToken = database.Page(all, req.GetPageSize(), (*run.Workspace).ID)
	for _, w := range all {
		history, err := s.Store.History(ctx, w.Scope, 1)
		if err != nil {
			return nil, err
		}
		resp.Workspaces = append(resp.Workspaces, workspaceProto(w, history))
	}
	return resp, nil
}

// GetWorkspace implements WorkspaceService.
func (s *Server) GetWorkspace(ctx context.Context, req *runnerv1.GetWorkspaceRequest) (*runnerv1.GetWorkspaceResponse, error) {
	w, history, err := s.history(ctx, req.GetScope())
	if err != nil {
		return nil, err
	}
	inFlight, err := s.Store.InFlight(ctx, w.Scope)
	return &runnerv1.GetWorkspaceResponse{Workspace: workspaceProto(w, history), History: history, RunsInFlight: inFlight}, err
}

// DiffWorkspace implements WorkspaceService.
func (s *Server) DiffWorkspace(ctx context.Context, req *runnerv1.DiffWorkspaceRequest) (*runnerv1.DiffWorkspaceResponse, error) {
	w, history, err := s.history(ctx, req.GetScope())
	if err != nil {
		return nil, err
	}
	if w.DiskID != "" {
		return nil, fault.New(fault.Unsupported, "the self-hosted worker %s keeps these files, and never uploads them", w.Worker).WithHint("read them in a run")
	}
	to, err := findSave(history, req.GetTo())
	from := to + 1
	if err == nil && req.GetFrom() != 0 {
		from, err = findSave(history, req.GetFrom())
	}
	if err != nil {
		return nil, err
	}
	history = append(history, nil) // Before the oldest save come no files.
	request := &artifactv1.DiffSnapshotsRequest{OrgId: w.OrgID, From: history[from].GetSnapshot(), To: history[to].GetSnapshot()}
	diff := new(artifactv1.DiffSnapshotsResponse)
	err = rpc.InvokeWithRoom(ctx, s.Artifact, artifactv1.SnapshotService_DiffSnapshots_FullMethodName, request, diff,
		func(ctx context.Context, size int64) error { return rpc.ReserveAnswer(ctx, w.OrgID, size) })
	return &runnerv1.DiffWorkspaceResponse{Changes: diff.GetChanges()}, err
}

// RollbackWorkspace implements WorkspaceService.
func (s *Server) RollbackWorkspace(ctx context.Context, req *runnerv1.RollbackWorkspaceRequest) (*runnerv1.RollbackWorkspaceResponse, error) {
	seen, history, err := s.history(ctx, req.GetScope())
	if err != nil {
		return nil, err
	}
	i, err := findSave(history, req.GetNumber())
	if err != nil {
		return nil, err
	}
	if err := s.auditRewind(ctx, "workspace.rollback", req, seen.Scope); err != nil {
		return nil, err
	}
	save := history[i]
	save.RunId, save.RollbackOf = "", save.GetNumber()
	id, err := s.beginSave(ctx, save, seen.DiskID)
	if err != nil {
		return nil, err
	}
	number, discarded, err := s.Store.RollBackWorkspace(ctx, seen.Scope, id, save.GetRollbackOf(), req.GetDiscardInFlight())
	save.Number = number
	return &runnerv1.RollbackWorkspaceResponse{Head: save, RunsInFlight: discarded}, err
}

// ResetWorkspace implements WorkspaceService.
func (s *Server) ResetWorkspace(ctx context.Context, req *runnerv1.ResetWorkspaceRequest) (*runnerv1.ResetWorkspaceResponse, error) {
	w, err := s.workspace(ctx, req.GetScope())
	if err != nil {
		return nil, err
	}
	if err := s.auditRewind(ctx, "workspace.reset", req, w.Scope); err != nil {
		return nil, err
	}
	discarded, err := s.Store.ResetWorkspace(ctx, w.Scope, req.GetDiscardInFlight())
	if err != nil {
		return nil, err
	}
	_ = s.ReleaseSaves(ctx) // Frees the quota at once; if it fails, the chore does it.
	return &runnerv1.ResetWorkspaceResponse{RunsInFlight: discarded}, nil
}

// rewindRequest asks for a reset or a rollback.
type rewindRequest interface {
	GetScope() *runnerv1.WorkspaceScope
	GetDiscardInFlight() bool
}

// auditRewind records a reset or a rollback that is about to happen. It first
// refuses one that the store would refuse, so that the log does not list it.
func (s *Server) auditRewind(ctx context.Context, action string, req rewindRequest, scope run.Scope) error {
	env := store.Environment{ID: scope.EnvironmentID, Name: req.GetScope().GetEnvironment()}
	if err := s.mayRelease(ctx, env, "changing a workspace there"); err != nil {
		return err
	}
	inFlight, err := s.Store.InFlight(ctx, scope)
	if err != nil {
		return err
	}
	if len(inFlight) > 0 && !req.GetDiscardInFlight() {
		return store.InFlightError(inFlight)
	}
	return s.audit(ctx, action, auditTarget(req.GetScope()))
}
