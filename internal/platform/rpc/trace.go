package rpc

import (
	"context"

	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// codesOnly keeps an error's text out of spans, since it may quote a prompt or
// an answer.
type codesOnly struct{ stats.Handler }

func (h codesOnly) HandleRPC(ctx context.Context, event stats.RPCStats) {
	if end, ok := event.(*stats.End); ok && end.Error != nil {
		bare := *end
		bare.Error = status.Error(status.Code(end.Error), fault.From(end.Error).Code)
		event = &bare
	}
	h.Handler.HandleRPC(ctx, event)
}
