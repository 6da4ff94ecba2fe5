package agentloop

import (
	"context"
	"time"

	"google.golang.org/grpc"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
)

// CheckRoute fails as an agent on the default route would before its first
// call. Only if call is set does it reach the provider, for one short reply.
func CheckRoute(ctx context.Context, c Config, call bool) error {
	c.MaxOutput, c.RetryDelay, c.MaxRetryAfter = 16, time.Millisecond, time.Second // Someone is waiting.
	service, err := New(c, noOrgs{})
	if err != nil {
		return err
	}
	defer service.Close()
	model, err := service.router.Open(ctx, &agentloopv1.AgentSpec{})
	if err == nil && call {
		_, err = model.Ask(ctx, "Answer in one word.", "Say OK.")
	}
	return err
}

// noOrgs is an auth service whose every answer is empty, so no org has a provider.
type noOrgs struct{ grpc.ClientConnInterface }

func (noOrgs) Invoke(context.Context, string, any, any, ...grpc.CallOption) error { return nil }
