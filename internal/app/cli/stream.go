package cli

import (
	"context"
	"errors"
	"io"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

var allChannels = []runnerv1.Channel{
	runnerv1.Channel_CHANNEL_LIFECYCLE, runnerv1.Channel_CHANNEL_PHASE, runnerv1.Channel_CHANNEL_OUTPUT,
	runnerv1.Channel_CHANNEL_LOG, runnerv1.Channel_CHANNEL_AGENT,
}

// reconnectFor is how long a stream that has broken is tried again.
const reconnectFor = 2 * time.Minute

// stream passes on a run's events, each once, across restarts of the server.
func (s *session) stream(ctx context.Context, req *runnerv1.StreamEventsRequest, each func(*runnerv1.Event), say func(string)) error {
	var brokeAt time.Time
	for {
		opened := time.Now()
		events, err := runnerv1.NewRunServiceClient(s.conn).StreamEvents(ctx, req)
		for err == nil {
			var batch *runnerv1.StreamEventsResponse
			batch, err = events.Recv()
			for _, e := range batch.GetEvents() {
				req.AfterCursor, brokeAt = e.GetCursor(), time.Time{}
				each(e)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if !fault.Is(err, fault.Unavailable) {
			return err
		}
		if brokeAt.IsZero() || time.Since(opened) > 15*time.Second {
			brokeAt = time.Now()
			say("The connection broke; trying again. The run goes on.")
		} else if time.Since(brokeAt) > reconnectFor {
			return fault.From(err).WithHint("the run goes on; follow it with `trestle runs %s --follow`", req.GetRunId())
		}
		if !chore.Pause(ctx, 250*time.Millisecond) {
			return ctx.Err()
		}
	}
}
