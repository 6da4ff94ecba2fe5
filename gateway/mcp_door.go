package gateway

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/version"
)

// serveMCP serves the tools that equip adds. It has no sessions, so any replica
// can answer, and each call reaches its service with the request's own token.
func serveMCP(asJSON bool, instructions string, equip func(*mcp.Server)) http.Handler {
	server := sync.OnceValue(func() *mcp.Server { // Not at start, which every command would pay for.
		s := mcp.NewServer(&mcp.Implementation{Name: "trestle", Version: version.String()}, &mcp.ServerOptions{
			Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}}, Instructions: instructions,
		})
		equip(s)
		return s
	})
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server() }, &mcp.StreamableHTTPOptions{
		Stateless: true, JSONResponse: asJSON, MaxRequestBodyBytes: smallRequest,
		DisableLocalhostProtection: true, // A page has no token, and a local proxy keeps its public Host.
	})
}

// guardMCP admits to next the requests that have a token of ours.
func (d *door) guardMCP(next http.Handler) http.Handler {
	return limitBody(smallRequest, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token, refusal := rpc.ParseBearer(r.Header.Get("Authorization")), access.ErrNoToken
		if isClientToken(token) { // Here it could keep any number of calls open.
			refusal = fault.New(fault.Forbidden, "a client token may not use MCP").WithHint("use an API key")
		} else if rpc.IsToken(token) && !d.allow(token) {
			refusal = fault.New(fault.RateLimit, "this token has made over %d calls in a second", d.perSecond)
		} else if rpc.IsToken(token) {
			refusal = d.vet(rpc.WithToken(r.Context(), token), token)
		}
		if refusal != nil {
			refuse(w, r, refusal)
			return
		}
		// The response is paced whatever its size, which only the tools will know.
		paced := &callRoom{control: http.NewResponseController(w), answer: new(rpc.Reservation)}
		defer paced.releaseAnswer()
		next.ServeHTTP(pacedEvents{&pacedResponse{ResponseWriter: w, room: paced}}, r.WithContext(context.WithValue(r.Context(), requestKey{}, r.Context())))
	}))
}

// pacedEvents lets a response be quiet for long once what it has written is sent.
type pacedEvents struct{ *pacedResponse }

func (w pacedEvents) Flush() {
	w.pacedResponse.Flush()
	_ = w.room.control.SetWriteDeadline(time.Time{}) // Every protocol of ours has one.
}

// requestKey holds the context of the HTTP request, which outlasts its tools' until their answers are sent.
type requestKey struct{}

// toolContext returns the context for a tool's calls to the services, which ends if its caller
// hangs up. Once done has been called, the room for its answer is kept until that is sent.
func toolContext(ctx context.Context, extra *mcp.RequestExtra, pools *pools) (_ context.Context, done func()) {
	request := ctx.Value(requestKey{}).(context.Context)
	room := &callRoom{pools: pools, token: rpc.ParseBearer(extra.Header.Get("Authorization"))}
	ctx, cancel := context.WithCancel(context.WithValue(rpc.WithToken(ctx, room.token), callRoomKey{}, room))
	context.AfterFunc(request, cancel)
	return ctx, func() { context.AfterFunc(request, room.answer.Release) }
}

// another returns room for a call that the same caller makes beside this one.
func (c *callRoom) another() *callRoom { return &callRoom{pools: c.pools, token: c.token} }
