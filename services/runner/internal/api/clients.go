package api

import (
	"cmp"
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

const clientTokenLife = 15 * time.Minute

// errOutOfScope is the same whether or not the thing exists.
var errOutOfScope = fault.New(fault.Forbidden, "this client token is for another run or conversation").WithHint("get one from your back end")

// clientOf is nil unless the caller has a client token.
func clientOf(ctx context.Context) *authv1.ClientHolder { return access.From(ctx).GetClient() }

// readRun reads a run for a method that client tokens may call.
func (s *Server) readRun(ctx context.Context, id string) (*run.Run, error) {
	r, err := s.Store.Run(ctx, org(ctx), id)
	if scope := clientOf(ctx).GetScopeId(); scope != "" && scope != id && (fault.Is(err, fault.NotFound) || err == nil && r.SessionID != scope) {
		return nil, errOutOfScope
	}
	return r, err
}

// readSession reads a session for a method that client tokens may call.
func (s *Server) readSession(ctx context.Context, id string) (*store.Session, error) {
	id = strings.ToUpper(id)
	if client := clientOf(ctx); client != nil && client.GetScopeId() != id {
		return nil, errOutOfScope
	}
	return s.Store.Session(ctx, org(ctx), id)
}

// untilExpiry ends a call that waits when its client token expires. finish turns the call's error into one that says so.
func untilExpiry(ctx context.Context) (_ context.Context, finish func(error) error) {
	client := clientOf(ctx)
	if client == nil {
		return ctx, func(err error) error { return err }
	}
	ctx, cancel := context.WithDeadlineCause(ctx, client.GetExpireTime().AsTime(), access.ErrClientTokenExpired)
	return ctx, func(err error) error {
		defer cancel()
		if err == nil {
			return nil
		}
		return cmp.Or(context.Cause(ctx), err)
	}
}

// CreateClientToken implements ClientService.
func (s *Server) CreateClientToken(ctx context.Context, req *runnerv1.CreateClientTokenRequest) (*runnerv1.CreateClientTokenResponse, error) {
	maker := access.From(ctx).GetKey()
	if maker.GetEmail() != "" {
		return nil, fault.New(fault.Forbidden, "only an API key makes client tokens, and you are signed in as a person").
			WithHint("give your back end a key from `trestle keys create NAME`")
	}
	scope, err := s.clientScope(ctx, req)
	if err != nil {
		return nil, err
	}
	expires := timestamppb.New(s.Now().Add(cmp.Or(req.GetTtl().AsDuration(), clientTokenLife)).Truncate(time.Millisecond))
	minted, err := authv1.NewTokenServiceClient(s.Auth).MintClientToken(ctx, &authv1.MintClientTokenRequest{
		Client: &authv1.ClientHolder{Maker: maker, ScopeId: scope, ShowTools: req.GetShowTools(), ExpireTime: expires},
	})
	return &runnerv1.CreateClientTokenResponse{Token: minted.GetToken(), ExpireTime: expires}, err
}

// clientScope returns the ID of the request's run or session, if the caller may control that.
func (s *Server) clientScope(ctx context.Context, req *runnerv1.CreateClientTokenRequest) (string, error) {
	if id := strings.ToUpper(req.GetRunId()); id != "" {
		_, err := s.controllable(ctx, id)
		return id, err
	}
	n, err := s.readSession(ctx, req.GetSessionId())
	if err != nil {
		return "", err
	}
	return n.ID, s.mayStart(ctx, store.Environment{ID: n.EnvironmentID, Name: n.Environment})
}
