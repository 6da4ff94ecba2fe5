package agentloop_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	pb "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestAttempts(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		for status, want := range map[int]int{408: 5, 429: 5, 500: 5, 503: 5, 529: 5, 400: 1, 401: 1, 403: 1, 404: 1} {
			r, a := serve(t, wire, always(fakemodel.Reply{Status: status, Error: "no luck"})), newAgent()
			a.fails(t, r, fault.ProviderError, "no luck", wire.Model())
			equal(t, "attempts and retries after "+http.StatusText(status), [2]int{len(r.Requests()), len(a.retries)}, [2]int{want, want - 1})
		}
	})
}

func TestEmptyAccountIsNotRetried(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.OpenAI, always(fakemodel.Reply{Status: 429, Raw: `{"error":{"type":"insufficient_quota","message":"pay up"}}`}))
	newAgent().fails(t, r, fault.ProviderError, "pay up")
	equal(t, "attempts", len(r.Requests()), 1)
}

func TestWaitsAtLeastAsAsked(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		limited := func(name, value string) fakemodel.Reply {
			return fakemodel.Reply{Status: 429, Header: http.Header{name: {value}}}
		}
		down := fakemodel.Reply{Status: 503}
		for what, failures := range map[string][]fakemodel.Reply{
			"Retry-After":    {limited("Retry-After", "0.15")},
			"Retry-After-Ms": {limited("Retry-After-Ms", "150")},
			"doubling":       {down, down, down, down},
		} {
			r := serve(t, wire, fakemodel.Sequence(append(failures, done)...), func(s *settings) { s.RetryDelay = 10 * time.Millisecond })
			began := time.Now()
			newAgent().answers(t, r, "done")
			if waited := time.Since(began); waited < 150*time.Millisecond {
				t.Errorf("%s: waited only %s", what, waited)
			}
		}
		for _, long := range []string{"3600", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)} {
			r := serve(t, wire, always(limited("Retry-After", long)))
			newAgent().fails(t, r, fault.ProviderError, "--model-max-retry-after")
			equal(t, "attempts", len(r.Requests()), 1)
		}
	})
}

func TestGeminiAsksForItsWaitInTheBody(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.Google, always(fakemodel.Reply{Status: 429,
		Raw: `[{"error":{"code":429,"message":"quota","details":[{"violations":[]},{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"300s"}]}}]`}))
	newAgent().fails(t, r, fault.ProviderError, "quota", "a wait of 5m0s")
	equal(t, "attempts", len(r.Requests()), 1)
}

func TestSpoiledStreamIsDiscardedAndRetried(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		for how, reason := range map[fakemodel.Break]string{
			fakemodel.BreakClose: "ended before", fakemodel.BreakError: "Overloaded", fakemodel.BreakHang: "sent nothing for",
		} {
			partial := fakemodel.Reply{Text: "partial", ToolCalls: []fakemodel.ToolCall{{Name: "echo", Input: "{}"}}, Break: how}
			r := serve(t, wire, fakemodel.Sequence(partial, done, done, done), func(s *settings) { s.IdleTimeout = 300 * time.Millisecond })
			a := newAgent().answers(t, r, "done")
			contains(t, strings.Join(a.retries, "\n"), reason)
			equal(t, "calls run", a.ran(), "")
			equal(t, "replies and live deltas", [2]int{len(a.replies), len(a.deltas)}, [2]int{1, 1})
			equal(t, "second request", string(r.Requests()[1].Body), string(r.Requests()[0].Body))
		}
	})
}

func TestServerThatNeverAnswers(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		mute := func(r fakemodel.Request) fakemodel.Reply {
			<-r.Context.Done()
			return done
		}
		newAgent().fails(t, serve(t, wire, mute, func(s *settings) { s.IdleTimeout = 10 * time.Millisecond }), fault.ProviderError, "5 attempts", "--model-idle-timeout")
		newAgent().fails(t, serve(t, wire, mute, func(s *settings) { s.Timeout = 10 * time.Millisecond }), fault.ProviderError, "longer than 10ms")
		hangUp := func(fakemodel.Request) fakemodel.Reply { panic(http.ErrAbortHandler) }
		newAgent().fails(t, serve(t, wire, hangUp), fault.ProviderError, "5 attempts", variable(wire, 2))
	})
}

func TestKeysStayOutOfErrors(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		keyVar := variable(wire, 1)
		r := serve(t, wire, always(done), func(s *settings) { s.env[keyVar] = "sk-mistyped" })
		said := newAgent().fails(t, r, fault.ProviderError, "[redacted:"+keyVar+"]", "check "+keyVar)
		for _, reply := range []fakemodel.Reply{
			{Status: 500, Error: strings.Repeat("x", 975) + fakemodel.Key}, // where the message is cut
			{Break: fakemodel.BreakError, Error: fakemodel.Key},
		} {
			a := newAgent()
			said += a.fails(t, serve(t, wire, always(reply)), fault.ProviderError, "[redacted") + strings.Join(a.retries, "")
		}
		if strings.Contains(said, "sk-mistyped") || strings.Contains(said, fakemodel.Key[:8]) {
			t.Errorf("a key shows in: %s", said)
		}
	})
}

func TestRedirectIsNotFollowed(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		other := fakemodel.New(t, always(done))
		r := serve(t, wire, always(fakemodel.Reply{Status: 307, Header: http.Header{"Location": {other.URL + "/v1/messages"}}}))
		newAgent().fails(t, r, fault.ProviderError, "HTTP 307", variable(wire, 2))
		equal(t, "requests elsewhere", len(other.Requests())+len(other.Rejected()), 0)
	})
}

func TestCancelHangsUpOnTheProvider(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		r, a := serve(t, wire, always(fakemodel.Reply{Text: "and so", Break: fakemodel.BreakHang})), newAgent()
		a.see = func(*pb.RunAgentResponse) bool { return false }
		if err := a.run(r); !errors.Is(err, errCut) {
			t.Fatal(err)
		}
		select {
		case <-r.Requests()[0].Context.Done():
		case <-time.After(30 * time.Second):
			t.Error("the model call is still open")
		}
	})
}
