package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/trestle-run/trestle/gateway/uimessage"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// keepAlive is under the idle limit of most proxies.
const keepAlive = 15 * time.Second

var chatChannels = []runnerv1.Channel{runnerv1.Channel_CHANNEL_LIFECYCLE, runnerv1.Channel_CHANNEL_OUTPUT, runnerv1.Channel_CHANNEL_AGENT}

// stream sends a turn's reply from the event after known, until the turn ends or needs an approval other than those given.
func (c chat) stream(ctx context.Context, w http.ResponseWriter, runID string, known int64, given map[string]bool) {
	roomOf(ctx).releaseAnswer()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.draining, cancel)()
	w.Header().Set("X-Vercel-Ai-Ui-Message-Stream", "v1")
	out := openEventStream(w)
	defer out.close()
	reply := uimessage.NewReply(runID, known, out.send)
	goesOn := func() bool {
		out.flush()
		return !reply.Ended() && !reply.NeedsApproval(given)
	}
	// The first read goes to the end whatever it meets, as an approval on the way may have been given since.
	err := rpc.Retry(ctx, func() error { return c.readEvents(ctx, runID, reply, false, func() bool { return true }) })
	if err == nil && goesOn() {
		err = rpc.Retry(ctx, func() error { return c.readEvents(ctx, runID, reply, true, goesOn) })
	}
	if err == nil && goesOn() { // The turn has ended, and its events are no longer kept.
		turn := new(runnerv1.GetRunResponse)
		if err = c.call(ctx, runnerv1.RunService_GetRun_FullMethodName, &runnerv1.GetRunRequest{Id: runID}, turn); err == nil {
			reply.EndAs(turn.GetRun())
		}
	}
	switch {
	case ctx.Err() != nil:
		panic(http.ErrAbortHandler) // useChat takes only a broken connection as one to resume.
	case err != nil:
		out.send(uimessage.Object{"type": "error", "errorText": errorText(public(err))})
	default:
		reply.Finish()
	}
	out.write("data: [DONE]\n\n")
}

// readEvents gives a reply the events after its last, and asks goesOn after each batch.
func (c chat) readEvents(ctx context.Context, runID string, reply *uimessage.Reply, follow bool, goesOn func() bool) error {
	req := &runnerv1.StreamEventsRequest{RunId: runID, AfterCursor: reply.Cursor(), Channels: chatChannels, Follow: follow}
	return readEvents(ctx, c.runner, roomOf(ctx), req, reply.Add, goesOn)
}

// eventStream writes server-sent events. A write fails only if the client has gone, which ends the request's context.
type eventStream struct {
	mu     sync.Mutex
	w      http.ResponseWriter
	ping   *time.Timer
	closed bool
}

func openEventStream(w http.ResponseWriter) *eventStream {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no")
	s := &eventStream{w: w}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ping = time.AfterFunc(keepAlive, func() {
		s.write(":\n\n")
		s.flush()
	})
	return s
}

func (s *eventStream) send(chunk uimessage.Object) {
	text, _ := json.Marshal(chunk) // Its raw values have been checked.
	s.write(fmt.Sprintf("data: %s\n\n", text))
}

func (s *eventStream) write(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		_, _ = io.WriteString(s.w, text)
	}
}

func (s *eventStream) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		_ = http.NewResponseController(s.w).Flush()
		s.ping.Reset(keepAlive)
	}
}

func (s *eventStream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.ping.Stop()
}
