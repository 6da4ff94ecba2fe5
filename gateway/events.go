package gateway

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// readEvents gives take each event of a stream, and asks goesOn after each batch. A large batch first waits for room.
func readEvents(ctx context.Context, runner grpc.ClientConnInterface, room *callRoom,
	req *runnerv1.StreamEventsRequest, take func(*runnerv1.Event), goesOn func() bool,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	events, err := runnerv1.NewRunServiceClient(runner).StreamEvents(ctx, req)
	if err != nil {
		return err
	}
	defer room.releaseAnswer()
	for {
		batch, err := events.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if len(batch.GetEvents()) == 0 { // The next batch is large.
			if err := room.reserveAnswer(ctx, rpc.MaxMessageBytes); err != nil {
				return err
			}
			continue
		}
		for _, e := range batch.GetEvents() {
			take(e)
		}
		room.releaseAnswer()
		if !goesOn() {
			return nil
		}
	}
}
