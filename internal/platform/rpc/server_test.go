package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

func TestInMemory(t *testing.T) {
	testCalls(t, func(t *testing.T, handle handler) grpc.ClientConnInterface { return pipe(t, admitAll, handle) })
}

func TestOverTLS(t *testing.T) {
	a := newAuthority(t)
	testCalls(t, func(t *testing.T, handle handler) grpc.ClientConnInterface {
		_, address := a.serve(t, anyPort, handle)
		return a.dial(t, rpc.Auth, address)
	})
}

func pipe(t *testing.T, admit rpc.Admit, handle handler) *rpc.Pipe {
	p, err := rpc.NewPipe(rpc.Operator)
	must(t, err)
	t.Cleanup(func() { _ = p.Close() })
	p.Attach(newServer(t, admit, handle))
	return p
}

func testCalls(t *testing.T, connect func(*testing.T, handler) grpc.ClientConnInterface) {
	t.Run("a call has a caller, a token and a deadline", func(t *testing.T) {
		got, err := safeCall(rpc.WithToken(rpc.WithToken(t.Context(), "old"), "new"), connect(t, func(ctx context.Context) (string, error) {
			_, bounded := ctx.Deadline()
			return fmt.Sprintf("%s %s %v", rpc.Peer(ctx), rpc.Token(ctx), bounded), nil
		}))
		if got != "operator new true" {
			t.Errorf("got %q, %v", got, err)
		}
	})
	t.Run("only a safe call is retried, and only in an outage", func(t *testing.T) {
		for _, c := range []struct {
			call func(context.Context, grpc.ClientConnInterface) (string, error)
			code string
			want int32
		}{{safeCall, fault.Unavailable, 4}, {safeCall, fault.Conflict, 1}, {unsafeCall, fault.Unavailable, 1}} {
			var calls atomic.Int32
			_, err := c.call(t.Context(), connect(t, func(context.Context) (string, error) {
				calls.Add(1)
				return "", fault.New(c.code, "no")
			}))
			if calls.Load() != c.want || !fault.Is(err, c.code) {
				t.Errorf("%s: %d calls, want %d; %v", c.code, calls.Load(), c.want, err)
			}
		}
	})
	t.Run("only a planned error's own text gets out", func(t *testing.T) {
		for want, fail := range map[string]handler{
			"gone; look again": func(context.Context) (string, error) {
				return "", fmt.Errorf("%w: hunter2", fault.New(fault.NotFound, "gone").WithHint("look again"))
			},
			"the server failed":              func(context.Context) (string, error) { return "", errors.New("hunter2") },
			"the server failed unexpectedly": func(context.Context) (string, error) { panic("hunter2") },
		} {
			_, err := safeCall(t.Context(), connect(t, fail))
			if err == nil || !strings.HasPrefix(fault.From(err).Error(), want) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	})
	t.Run("an invalid request names its field", func(t *testing.T) {
		_, err := authv1.NewOrgServiceClient(connect(t, says("served"))).CreateOrg(t.Context(), &authv1.CreateOrgRequest{Name: "a b"})
		if !fault.Is(err, fault.Validation) || !strings.HasPrefix(fault.From(err).Message, "name: ") {
			t.Errorf("got %v", err)
		}
	})
}

func TestRefusedCallReachesNoHandler(t *testing.T) {
	refuse := func(_ context.Context, m rpc.Method) (context.Context, error) {
		return nil, fault.New(fault.Forbidden, "%s of %s", m.Name(), m.Service)
	}
	_, err := unsafeCall(t.Context(), pipe(t, refuse, func(context.Context) (string, error) {
		t.Error("the handler ran")
		return "", nil
	}))
	if !fault.Is(err, fault.Forbidden) || fault.From(err).Message != "CreateOrg of auth" {
		t.Errorf("got %v", err)
	}
}

// inFlight starts a call that wait holds up, and returns how it ends.
func inFlight(t *testing.T, call func(context.Context, grpc.ClientConnInterface) (string, error), wait func(context.Context) error,
) (server *rpc.Server, conn *grpc.ClientConn, outcome <-chan string) {
	a, started, ended := newAuthority(t), make(chan struct{}), make(chan string, 1)
	server, first := a.serve(t, anyPort, func(ctx context.Context) (string, error) {
		if rpc.Token(ctx) == "" {
			return "first", nil
		}
		close(started)
		return "first", wait(ctx)
	})
	_, second := a.serve(t, anyPort, says("second"))
	conn = a.dial(t, rpc.Auth, first, " "+second)
	reach(t, conn, "first")
	reach(t, conn, "second")
	go func() {
		for {
			answer, err := call(rpc.WithToken(t.Context(), "wait"), conn)
			if err != nil {
				answer = fault.From(err).Code
			}
			select {
			case <-started:
				ended <- answer
				return
			default:
			}
		}
	}()
	<-started
	return server, conn, ended
}

func TestDrainLetsOpenCallsFinish(t *testing.T) {
	draining, finish, drained := make(chan struct{}), make(chan struct{}), make(chan struct{})
	server, conn, outcome := inFlight(t, unsafeCall, func(ctx context.Context) error {
		<-rpc.Draining(ctx)
		close(draining)
		<-finish
		return ctx.Err()
	})
	go func() {
		server.Drain(time.Hour)
		close(drained)
	}()
	<-draining
	for inARow := 0; inARow < 20; inARow++ {
		answer, err := unsafeCall(t.Context(), conn)
		if must(t, err); answer != "second" {
			inARow = 0
		}
	}
	close(finish)
	if got := <-outcome; got != "first" {
		t.Errorf("the open call got %q", got)
	}
	<-drained
}

func TestDrainMovesAWaitingCall(t *testing.T) {
	server, _, outcome := inFlight(t, safeCall, func(ctx context.Context) error {
		<-rpc.Draining(ctx)
		return rpc.ErrDraining
	})
	server.Drain(time.Hour)
	if got := <-outcome; got != "second" {
		t.Errorf("the waiting call got %q", got)
	}
}

func TestDrainCutsOffAtItsTimeout(t *testing.T) {
	server, _, outcome := inFlight(t, unsafeCall, func(ctx context.Context) error {
		<-ctx.Done()
		return nil
	})
	server.Drain(10 * time.Millisecond)
	if got := <-outcome; got != fault.Unavailable {
		t.Errorf("the stuck call got %q", got)
	}
}
