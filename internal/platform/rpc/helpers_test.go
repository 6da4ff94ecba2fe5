package rpc_test

import (
	"context"
	"log/slog"
	"net"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/certs"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// handler answers both a safe call, ListOrgs, and an unsafe one, CreateOrg.
type handler func(context.Context) (string, error)

type orgs struct {
	authv1.UnimplementedOrgServiceServer
	handle handler
}

func (o orgs) ListOrgs(ctx context.Context, _ *authv1.ListOrgsRequest) (*authv1.ListOrgsResponse, error) {
	answer, err := o.handle(ctx)
	return &authv1.ListOrgsResponse{Orgs: []*authv1.Org{{Name: answer}}}, err
}

func (o orgs) CreateOrg(ctx context.Context, _ *authv1.CreateOrgRequest) (*authv1.CreateOrgResponse, error) {
	answer, err := o.handle(ctx)
	return &authv1.CreateOrgResponse{Token: answer}, err
}

func safeCall(ctx context.Context, conn grpc.ClientConnInterface) (string, error) {
	resp, err := authv1.NewOrgServiceClient(conn).ListOrgs(ctx, &authv1.ListOrgsRequest{})
	if err != nil {
		return "", err
	}
	return resp.GetOrgs()[0].GetName(), nil
}

func unsafeCall(ctx context.Context, conn grpc.ClientConnInterface) (string, error) {
	resp, err := authv1.NewOrgServiceClient(conn).CreateOrg(ctx, &authv1.CreateOrgRequest{Name: "a"})
	return resp.GetToken(), err
}

func says(answer string) handler { return func(context.Context) (string, error) { return answer, nil } }

func namesPeer(ctx context.Context) (string, error) { return rpc.Peer(ctx), nil }

func admitAll(ctx context.Context, _ rpc.Method) (context.Context, error) { return ctx, nil }

func newServer(t *testing.T, admit rpc.Admit, handle handler, options ...grpc.ServerOption) *rpc.Server {
	s := rpc.NewServer(admit, slog.New(slog.DiscardHandler), options...)
	authv1.RegisterOrgServiceServer(s, orgs{handle: handle})
	t.Cleanup(s.Stop)
	return s
}

// authority is a directory of certificates.
type authority string

func newAuthority(t *testing.T) authority {
	dir := t.TempDir()
	must(t, certs.Write(dir, []string{"127.0.0.1"}, time.Hour))
	return authority(dir)
}

func (a authority) identity(t *testing.T, part string) *rpc.Identity {
	id, err := rpc.LoadIdentity(filepath.Join(string(a), part), part)
	must(t, err)
	return id
}

// serve starts a replica of the auth service, and returns its address.
func (a authority) serve(t *testing.T, address string, handle handler) (*rpc.Server, string) {
	listener, err := net.Listen("tcp", address)
	must(t, err)
	s := newServer(t, admitAll, handle, a.identity(t, rpc.Auth).ServerOption())
	go func() { _ = s.Serve(listener) }()
	return s, listener.Addr().String()
}

func (a authority) dial(t *testing.T, service string, addresses ...string) *grpc.ClientConn {
	conn, err := a.identity(t, rpc.Operator).Dial(service, addresses)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

const anyPort = "127.0.0.1:0"

// reach calls until the wanted replica answers. No call may fail on the way.
func reach(t *testing.T, conn *grpc.ClientConn, want string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for answer := ""; answer != want; {
		var err error
		answer, err = unsafeCall(ctx, conn)
		must(t, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
