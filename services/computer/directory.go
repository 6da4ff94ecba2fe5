package computer

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func leaseKey(org, id string) string { return "session/" + org + "/" + strings.ToUpper(id) }

// described reads a lease, which a newer replica may have written.
func described(holder string) (*computerv1.Session, bool) {
	info := new(computerv1.Session)
	return info, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal([]byte(holder), info) == nil
}

// ListSessions implements the RPC.
func (s *Service) ListSessions(ctx context.Context, req *computerv1.ListSessionsRequest) (*computerv1.ListSessionsResponse, error) {
	holders, err := s.Leases.Holders(ctx, leaseKey(access.From(ctx).GetOrgId(), ""))
	resp := new(computerv1.ListSessionsResponse)
	for _, holder := range holders {
		if info, ok := described(holder); ok && (req.GetRunId() == "" || strings.EqualFold(req.GetRunId(), info.GetRunId())) {
			resp.Sessions = append(resp.Sessions, info)
		}
	}
	slices.SortFunc(resp.GetSessions(), func(a, b *computerv1.Session) int { return strings.Compare(a.GetId(), b.GetId()) })
	return resp, err
}

// GetScreen implements the RPC.
func (s *Service) GetScreen(ctx context.Context, req *computerv1.GetScreenRequest) (*computerv1.GetScreenResponse, error) {
	resp, err := s.reach(ctx, &computerv1.RelayRequest{OrgId: access.From(ctx).GetOrgId(), Id: req.GetId()})
	return &computerv1.GetScreenResponse{Png: resp.GetPng()}, err
}

// CloseSession implements the RPC.
func (s *Service) CloseSession(ctx context.Context, req *computerv1.CloseSessionRequest) (*computerv1.CloseSessionResponse, error) {
	_, err := s.reach(ctx, &computerv1.RelayRequest{OrgId: access.From(ctx).GetOrgId(), Id: req.GetId(), Close: true})
	return &computerv1.CloseSessionResponse{}, err
}

// reach does a request here, or else where the lease says.
func (s *Service) reach(ctx context.Context, req *computerv1.RelayRequest) (*computerv1.RelayResponse, error) {
	resp, notHere := s.Relay(ctx, req)
	if !fault.Is(notHere, fault.NotFound) || s.Dial == nil {
		return resp, notHere
	}
	holder, err := s.Leases.Holder(ctx, leaseKey(req.GetOrgId(), req.GetId()))
	if err != nil {
		return nil, err
	}
	info, ok := described(holder)
	if !ok {
		return nil, notHere
	}
	conn, err := s.Dial(info.GetReplica())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if resp, err = computerv1.NewComputerServiceClient(conn).Relay(ctx, req); fault.Is(err, fault.Unavailable) {
		return nil, fault.New(fault.SessionLost, "the replica that holds the session, %s, is down or shutting down", info.GetReplica()).
			WithHint("the session leaves the list within %s", s.config.Lease)
	}
	return resp, err
}

// Relay implements the RPC.
func (s *Service) Relay(ctx context.Context, req *computerv1.RelayRequest) (*computerv1.RelayResponse, error) {
	s.mu.Lock()
	n := s.sessions[leaseKey(req.GetOrgId(), req.GetId())]
	s.mu.Unlock()
	if n == nil {
		return nil, fault.New(fault.NotFound, "there is no open session %q", req.GetId()).WithHint("`trestle sessions` lists them")
	}
	if !req.GetClose() {
		png, err := n.machine.Screen(ctx)
		return &computerv1.RelayResponse{Png: png}, err
	}
	n.end(errClosed)
	select {
	case <-n.reaped:
		return &computerv1.RelayResponse{}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
