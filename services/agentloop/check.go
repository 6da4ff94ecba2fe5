package agentloop

import (
	"context"
	"time"

	"google.golang.org/grpc"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/services/agentloop/internal/model"
)

// CheckRoute fails as an agent on the default route would before its first
// call. Only if call is set does it reach the provider, for one short reply.
func CheckRoute(ctx context.Context, c Config, call bool) error {
	c.MaxOutput, c.RetryDelay, c.RetryFor = 16, 100*time.Millisecond, time.Second // Someone is waiting.
	service, err := New(c, noOrgs{})
	if err != nil {
		return err
	}
	defer service.Close()
	opened, err := service.router.Open(ctx, &agentloopv1.AgentSpec{}, model.Worker{})
	if err == nil && call {
		_, err = opened.Ask(ctx, "Answer in one word.", "Say OK.", 0)
	}
	return err
}

// noOrgs is an auth service whose every answer is empty, so no org has a provider.
type noOrgs struct{ grpc.ClientConnInterface }

func (noOrgs) Invoke(context.Context, string, any, any, ...grpc.CallOption) error { return nil }
