package api

import (
	"cmp"
	"context"
	"encoding/json"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/clientview"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// CreateSession implements SessionService.
func (s *Server) CreateSession(ctx context.Context, req *runnerv1.CreateSessionRequest) (*runnerv1.CreateSessionResponse, error) {
	if info := req.GetInfoJson(); info != "" && !json.Valid([]byte(info)) {
		return nil, fault.New(fault.Validation, "the session's info is not JSON")
	}
	w, err := s.Store.Workflow(ctx, org(ctx), req.GetWorkflow())
	if err != nil {
		return nil, err
	}
	env, err := s.environment(ctx, req.GetEnvironment())
	if err != nil {
		return nil, err
	}
	v, err := s.callable(ctx, w, env, req.GetWorkflowVersion(), false)
	if err != nil {
		return nil, err
	}
	if !v.Declarative {
		return nil, fault.New(fault.Validation, "%q is a program, and only a declarative agent or flow has sessions", w.Slug).WithHint("start it with `trestle run %s`", w.Slug)
	}
	n := &store.Session{ID: rpc.NewID(), OrgID: w.OrgID, WorkflowID: w.ID, Slug: w.Slug, Version: v.Number, CreatedAt: s.Now().UnixMicro(), InfoJSON: req.GetInfoJson()}
	n.EnvironmentID, n.Environment = env.ID, env.Name
	return &runnerv1.CreateSessionResponse{Session: sessionProto(n)}, s.Store.CreateSession(ctx, n)
}

// SendMessage implements SessionService.
func (s *Server) SendMessage(ctx context.Context, req *runnerv1.SendMessageRequest) (*runnerv1.SendMessageResponse, error) {
	payloads := store.Payloads{Input: req.GetValueJson(), Script: req.GetModelScript()}
	if text, ok := req.GetBody().(*runnerv1.SendMessageRequest_Text); ok {
		encoded, _ := json.Marshal(text.Text) // Strings always encode.
		payloads.Input = string(encoded)
	}
	if err := cmp.Or(checkInput(payloads.Input), checkScript(payloads.Script)); err != nil {
		return nil, err
	}
	n, err := s.readSession(ctx, req.GetSessionId())
	if err != nil {
		return nil, err
	}
	launching := launch.Request{
		Payloads: payloads, Environment: store.Environment{ID: n.EnvironmentID, Name: n.Environment}, Actor: userActor(ctx), Immediate: true,
		RequestID: launch.OwnID("turn", n.ID, cmp.Or(req.GetRequestId(), rpc.NewID())), RequestHash: launch.Hash(payloads.Input, payloads.Script),
	}
	r, err := s.beginTurn(ctx, n, launching)
	if r, err = s.orRepeat(ctx, r, err, launching.RequestID, launching.RequestHash,
		fault.New(fault.Conflict, "the request ID %q was used for another message", req.GetRequestId()).WithHint("use a new ID for a new message")); err != nil {
		return nil, err
	}
	shown, err := s.show(ctx, r.ID, req.GetWait())
	return &runnerv1.SendMessageResponse{Run: shown}, err
}

func (s *Server) beginTurn(ctx context.Context, n *store.Session, req launch.Request) (*run.Run, error) {
	w, err := s.Store.Workflow(ctx, org(ctx), n.WorkflowID)
	if err != nil {
		return nil, err
	}
	req.Workflow = w
	req.Version, err = s.callable(ctx, w, req.Environment, n.Version, true)
	if err := cmp.Or(err, s.mayScript(ctx, req), s.Room(w.OrgID)); err != nil {
		return nil, err
	}
	r, err := launch.Prepare(ctx, req, s.Now())
	if err != nil {
		return nil, err
	}
	if r.SessionID = n.ID; !r.HasWorkspace {
		r.WorkspaceKey, r.HasWorkspace = n.WorkspaceKey(), true
	}
	return r, s.Store.CreateTurn(ctx, r, req.Payloads)
}

// GetSession implements SessionService.
func (s *Server) GetSession(ctx context.Context, req *runnerv1.GetSessionRequest) (*runnerv1.GetSessionResponse, error) {
	n, err := s.readSession(ctx, req.GetId())
	if err != nil {
		return nil, err
	}
	pending, err := s.Store.DescribeSession(ctx, n, s.Now())
	client := clientOf(ctx)
	return &runnerv1.GetSessionResponse{Session: clientview.Session(client, sessionProto(n)), Pending: clientview.Gates(client, n.LastRunID, pending)}, err
}

// ListTurns implements SessionService.
func (s *Server) ListTurns(ctx context.Context, req *runnerv1.ListTurnsRequest) (*runnerv1.ListTurnsResponse, error) {
	n, err := s.readSession(ctx, req.GetSessionId())
	if err != nil {
		return nil, err
	}
	turns, next, err := s.Store.Turns(ctx, n, req.GetPageToken(), req.GetPageSize())
	if err != nil {
		return nil, err
	}
	resp := &runnerv1.ListTurnsResponse{NextPageToken: next}
	for _, turn := range turns {
		shown, err := s.whole(ctx, turn.Run, turn.Payloads)
		if err != nil {
			return nil, err
		}
		resp.Turns = append(resp.Turns, shown)
	}
	return resp, nil
}

// ListSessions implements SessionService.
func (s *Server) ListSessions(ctx context.Context, req *runnerv1.ListSessionsRequest) (*runnerv1.ListSessionsResponse, error) {
	workflowID, err := s.filterID(ctx, req.GetWorkflow())
	if err != nil {
		return nil, err
	}
	sessions, err := s.Store.Sessions(ctx, org(ctx), workflowID, database.IDsBefore(req.GetPageToken()), database.PageLimit(req.GetPageSize()))
	resp := &runnerv1.ListSessionsResponse{}
	sessions, resp.NextPageToken = database.Page(sessions, req.GetPageSize(), func(n *store.Session) string { return n.ID })
	for _, n := range sessions {
		resp.Sessions = append(resp.Sessions, sessionProto(n))
	}
	return resp, err
}

// DeleteSession implements SessionService.
func (s *Server) DeleteSession(ctx context.Context, req *runnerv1.DeleteSessionRequest) (*runnerv1.DeleteSessionResponse, error) {
	n, err := s.readSession(ctx, req.GetId())
	if err == nil {
		err = s.mayStart(ctx, store.Environment{ID: n.EnvironmentID, Name: n.Environment})
	}
	if err == nil {
		err = s.audit(ctx, "session.delete", n.Slug+" "+n.ID)
	}
	if err != nil {
		return nil, err
	}
	return &runnerv1.DeleteSessionResponse{}, s.Store.DeleteSession(ctx, n)
}

func sessionProto(n *store.Session) *runnerv1.Session {
	return &runnerv1.Session{
		Id: n.ID, Workflow: n.Slug, WorkflowVersion: n.Version, Environment: n.Environment, InfoJson: n.InfoJSON, Turns: n.Turns, LastRunId: n.LastRunID,
		CreateTime: database.Timestamp(n.CreatedAt), McpSnapshotJson: n.MCP.GetSnapshotJson(), McpDiagnosticsJson: n.MCP.GetDiagnosticsJson(),
	}
}
