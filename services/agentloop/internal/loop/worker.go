package loop

import (
	"context"
	"errors"
	"io"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// Worker is the other end of the stream.
type Worker interface {
	Send(*agentloopv1.RunAgentResponse) error
	Recv() (*agentloopv1.RunAgentRequest, error)
}

// receive waits for the worker, whose tools may outlast any shutdown. It keeps
// their results, so leaving early loses nothing.
func receive(ctx context.Context, worker Worker) (*agentloopv1.RunAgentRequest, error) {
	var request *agentloopv1.RunAgentRequest
	done := make(chan error, 1)
	go func() { // Recv ends with the stream
		var err error
		request, err = worker.Recv()
		done <- err
	}()
	select {
	case <-rpc.Draining(ctx):
		return nil, rpc.ErrDraining
	case err := <-done:
		if errors.Is(err, io.EOF) {
			return nil, fault.New(fault.Cancelled, "the worker closed the stream")
		}
		return request, err
	}
}

func draining(ctx context.Context) bool {
	select {
	case <-rpc.Draining(ctx):
		return true
	default:
		return false
	}
}
