package agentloop_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
)

// impatient leaves time for a second attempt, as the time counts from the first failure.
func impatient(s *settings) { s.RetryFor = 50 * time.Millisecond }

func TestTroubleIsWaitedOutByTime(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		for _, status := range []int{408, 429, 500, 503, 529} {
			trouble := fakemodel.Reply{Status: status, Error: "no luck"}
			r := serve(t, wire, fakemodel.Sequence(append(slices.Repeat([]fakemodel.Reply{trouble}, 6), done)...))
			equal(t, "retries after "+http.StatusText(status), len(newAgent().answers(t, r, "done").retries), 6)
		}
		began, a := time.Now(), newAgent()
		a.fails(t, serve(t, wire, always(fakemodel.Reply{Status: 503, Error: "no luck"}), impatient), fault.ProviderError, "no luck", wire.Model(), "runs retry")
		equal(t, "tried for its whole time", time.Since(began) >= 50*time.Millisecond, true)
		for _, status := range []int{400, 401, 402, 403, 404} {
			r := serve(t, wire, always(fakemodel.Reply{Status: status, Error: "no luck"}))
			newAgent().fails(t, r, fault.ProviderError, "no luck", wire.Model())
			equal(t, "attempts after "+http.StatusText(status), len(r.Requests()), 1)
		}
	})
}

func TestTheWorkerHearsOfAWait(t *testing.T) {
	t.Parallel()
	for revision, want := range []int{0, 1} {
		down := fakemodel.Reply{Status: 503, Error: "be right back", Header: http.Header{"Retry-After": {"0.2"}}}
		a := newAgent()
		a.revision = uint32(revision)
		equal(t, "waits", len(a.answers(t, serve(t, fakemodel.OpenAI, fakemodel.Sequence(down, done)), "done").waits), want)
		for _, wait := range a.waits {
			contains(t, wait.GetProvider()+"/"+wait.GetModel()+" "+wait.GetReason(), "openai/gpt-4.1 HTTP 503: be right back")
			equal(t, "it has an end and a length", wait.GetUntil() != nil && wait.GetTroubledFor() != nil, true)
		}
	}
}

func TestANewStreamDoesNotStartTheWaitAfresh(t *testing.T) {
	t.Parallel()
	r, a := serve(t, fakemodel.OpenAI, always(fakemodel.Reply{Status: 503})), newAgent()
	a.troubledFor = durationpb.New(30 * time.Minute)
	a.fails(t, r, fault.ProviderError, "HTTP 503")
	equal(t, "attempts", len(r.Requests()), 1)
}

func TestEmptyAccountIsNotRetried(t *testing.T) {
	t.Parallel()
	for _, body := range []string{
		`{"error":{"type":"insufficient_quota","message":"pay up"}}`,
		`{"error":{"code":429,"message":"Your prepayment credits are depleted, so pay up."}}`,
	} {
		r := serve(t, fakemodel.OpenAI, always(fakemodel.Reply{Status: 429, Raw: body}))
		newAgent().fails(t, r, fault.ProviderError, "pay up", "balance")
		equal(t, "attempts", len(r.Requests()), 1)
	}
}

func TestRateLimitInsideAStream(t *testing.T) {
	t.Parallel()
	for wire, event := range map[fakemodel.Wire]string{
		fakemodel.Responses: `event: error` + "\n" + `data: {"type":"error","error":{"type":"tokens","code":"rate_limit_exceeded","message":"Please try again in 250ms."}}`,
		fakemodel.Azure:     `data: {"error":{"type":"invalid_request_error","code":"rate_limit_exceeded","message":"Please retry after 0.25 seconds."}}`,
	} {
		r, began := serve(t, wire, fakemodel.Sequence(fakemodel.Reply{Raw: event + "\n\n"}, done)), time.Now()
		newAgent().answers(t, r, "done")
		equal(t, "waited as the text asks", time.Since(began) >= 250*time.Millisecond, true)
	}
}

func TestARequestThatIsAlwaysRefusedHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	refused := make(chan struct{}, 10_000)
	r := serve(t, fakemodel.OpenAI, func(r fakemodel.Request) fakemodel.Reply {
		if r.Prompt() != "huge" {
			return done
		}
		refused <- struct{}{}
		return fakemodel.Reply{Status: 429, Header: http.Header{"Retry-After": {"0.05"}}}
	})
	huge := newAgent()
	huge.transcript = []*pb.Message{message.User("huge")}
	go func() { _ = huge.run(r) }() // It ends with the test.
	<-refused
	for range 3 {
		newAgent().answers(t, r, "done")
	}
	<-refused
}

// The limit is 60 requests in each second, in place of each minute.
func TestFanOutQueuesOverReplicas(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var window time.Time
	var taken, refused int
	model := fakemodel.New(t, func(fakemodel.Request) fakemodel.Reply {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(window) >= time.Second {
			window, taken = time.Now(), 0
		}
		if taken++; taken <= 60 {
			return done
		}
		refused++
		return fakemodel.Reply{Status: 429, Header: http.Header{"Retry-After-Ms": {fmt.Sprint(1001 - time.Since(window).Milliseconds())}}}
	})
	store := servers.For(t, servers.StartRedis)
	var replicas []*replica
	for range 2 {
		replicas = append(replicas, serve(t, fakemodel.OpenAI, nil, func(s *settings) {
			s.env["OPENAI_BASE_URL"], s.Log = model.URL+"/v1", slog.New(slog.DiscardHandler)
			s.Redis = store.Client(t)
		}))
	}
	var agents sync.WaitGroup
	for i := range 180 {
		agents.Go(func() {
			if a := newAgent(); a.run(replicas[i%2]) != nil || a.answer != "done" {
				t.Errorf("agent %d gave %q", i, a.answer)
			}
		})
	}
	agents.Wait()
	if refused > 100 { // All at once, 120 and then 60 would be.
		t.Errorf("%d requests were refused", refused)
	}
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
		Raw: `[{"error":{"code":429,"message":"quota","details":[{"violations":[]},{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"3000s"}]}}]`}))
	newAgent().fails(t, r, fault.ProviderError, "quota", "a wait of 50m0s")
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
		newAgent().fails(t, serve(t, wire, mute, impatient, func(s *settings) { s.IdleTimeout = 10 * time.Millisecond }), fault.ProviderError, "--model-idle-timeout")
		newAgent().fails(t, serve(t, wire, mute, func(s *settings) { s.Timeout = 10 * time.Millisecond }), fault.ProviderError, "longer than 10ms")
		hangUp := func(fakemodel.Request) fakemodel.Reply { panic(http.ErrAbortHandler) }
		newAgent().fails(t, serve(t, wire, hangUp, impatient), fault.ProviderError, variable(wire, 2))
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
			said += a.fails(t, serve(t, wire, always(reply), impatient), fault.ProviderError, "[redacted") + strings.Join(a.retries, "")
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
