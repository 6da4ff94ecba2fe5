package loop

import (
	"context"
	"errors"
	"io"
	"time"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/footprint"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/agentloop/internal/room"
)

// idleTime is for how long an agent that waits for its tools keeps room that others want.
const idleTime = time.Second

// Worker is the other end of the stream.
type Worker interface {
	Send(*agentloopv1.RunAgentResponse) error
	Recv() (*agentloopv1.RunAgentRequest, error)
}

// receive returns the worker's next Start or ToolResults, which has room.
func (a *agent) receive(ctx context.Context) (*agentloopv1.RunAgentRequest, error) {
	request, err := a.await(ctx, idleTime)
	if bytes := request.GetReserve().GetFootprint(); bytes > 0 {
		if err := a.reserve(ctx, bytes); err != nil {
			return nil, err
		}
		request, err = a.await(ctx, rpc.TimeToSend(bytes))
	}
	if err != nil {
		return nil, err
	}
	a.footprint += footprint.Of(request)
	return request, a.room.Grow(a.footprint)
}

func (a *agent) reserve(ctx context.Context, bytes int64) (err error) {
	if a.room.Empty() {
		waiting, stop := rpc.UntilDraining(ctx)
		defer stop()
		err = a.room.Await(waiting, bytes)
	} else {
		err = a.room.Grow(a.footprint + min(bytes, 1<<40)) // So that the sum cannot overflow.
	}
	if err != nil {
		return err
	}
	return a.worker.Send(&agentloopv1.RunAgentResponse{Kind: &agentloopv1.RunAgentResponse_Reserved{Reserved: &agentloopv1.Reserved{}}})
}

// await waits for the worker, whose tools may outlast any shutdown, or need another agent to
// get room. It keeps their results, so leaving early loses nothing.
func (a *agent) await(ctx context.Context, patience time.Duration) (*agentloopv1.RunAgentRequest, error) {
	var request *agentloopv1.RunAgentRequest
	done := make(chan error, 1)
	go func() { // Recv ends with the stream
		var err error
		request, err = a.worker.Recv()
		done <- err
	}()
	for ; ; patience = idleTime {
		select {
		case <-rpc.Draining(ctx):
			return nil, rpc.ErrDraining
		case <-time.After(patience):
			if err := a.giveWay(); err != nil {
				return nil, err
			}
		case err := <-done:
			if errors.Is(err, io.EOF) {
				return nil, fault.New(fault.Cancelled, "the worker closed the stream")
			}
			return request, err
		}
	}
}

func (a *agent) giveWay() error {
	if a.room.Wanted() {
		return room.ErrNone
	}
	return nil
}

func draining(ctx context.Context) bool {
	select {
	case <-rpc.Draining(ctx):
		return true
	default:
		return false
	}
}
