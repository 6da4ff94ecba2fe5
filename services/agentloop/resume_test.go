package agentloop_test

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	pb "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line is read later, and wins
	_ = os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	os.Exit(m.Run())
}

func drawReply(t *rapid.T) fakemodel.Reply {
	reply := fakemodel.Reply{Reasoning: rapid.SampledFrom([]string{"", "let me think"}).Draw(t, "reasoning")}
	switch rapid.IntRange(0, 9).Draw(t, "kind") {
	case 6:
		reply.Text = "prose"
	case 7:
		reply.Text = `{"n":1}`
	case 8:
		reply.Text, reply.Stop = "too lo", fakemodel.StopLength
	case 9: // an empty reply
	default:
		reply.ToolCalls = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) fakemodel.ToolCall {
			return fakemodel.ToolCall{
				ID:    rapid.SampledFrom([]string{"a", "b", "call_2_1"}).Draw(t, "id"),
				Name:  rapid.SampledFrom([]string{"echo", "fail"}).Draw(t, "name"),
				Input: rapid.SampledFrom([]string{"", `{"z": 1, "a": "<é>"}`, `{"half`}).Draw(t, "input"),
			}
		}), 1, 3).Draw(t, "calls")
	}
	return reply
}

func TestReopeningAnywhereChangesNothing(t *testing.T) {
	t.Parallel()
	var models sync.Map // by name: a call that was cut may arrive late
	replicas, serial := map[fakemodel.Wire]*replica{}, 0
	for _, wire := range fakemodel.AllWires {
		replicas[wire] = serve(t, wire, func(r fakemodel.Request) fakemodel.Reply {
			handler, _ := models.Load(r.Model)
			return handler.(fakemodel.Handler)(r)
		})
	}
	rapid.Check(t, func(t *rapid.T) {
		r := replicas[rapid.SampledFrom(fakemodel.AllWires).Draw(t, "wire")]
		replies := append(rapid.SliceOfN(rapid.Custom(drawReply), 2, 10).Draw(t, "replies"), fakemodel.Text(`{"n":2}`))
		var mu sync.Mutex
		bodies := map[int]string{}
		var faults []string
		// Each stream has a model of its own, which knows what it began with.
		run := func(a *agent) error {
			serial++
			name, next := fmt.Sprintf("stream-%d", serial), len(a.replies)
			a.spec.Model = name
			models.Store(name, fakemodel.Handler(func(r fakemodel.Request) fakemodel.Reply {
				mu.Lock()
				defer mu.Unlock()
				body := strings.Replace(string(r.Body), name, "", 1)
				if bodies[next] = cmp.Or(bodies[next], body); r.Step() != next || bodies[next] != body {
					faults = append(faults, fmt.Sprintf("expected request %d:\n%s\ngot:\n%s", next, bodies[next], body))
				}
				next++
				return replies[r.Step()]
			}))
			defer func() {
				for _, m := range a.transcript {
					m.Model = "" // Or the next stream's model would be sent no reasoning.
				}
			}()
			return a.run(r)
		}
		whole := newAgent()
		whole.spec.MaxIterations = rapid.Uint32Range(0, 6).Draw(t, "ceiling")
		whole.spec.OutputSchemaJson = rapid.SampledFrom([]string{"", schema}).Draw(t, "schema")
		cut := &agent{spec: whole.spec, transcript: slices.Clone(whole.transcript)}
		wantErr := run(whole)

		var err error
		for _, left := range append(rapid.SliceOfN(rapid.IntRange(0, 15), 1, 12).Draw(t, "cuts"), 1<<30) {
			cut.see = func(*pb.RunAgentResponse) bool { left--; return left >= 0 }
			if err = run(cut); !errors.Is(err, errCut) {
				break
			}
		}
		mu.Lock()
		defer mu.Unlock()
		got, want := fmt.Sprint(cut.answer, err, cut.ran(), cut.transcript), fmt.Sprint(whole.answer, wantErr, whole.ran(), whole.transcript)
		if faults = append(faults, r.Rejected()...); got != want || len(faults) > 0 {
			t.Fatalf("got  %s\nwant %s\nfaults: %v", got, want, faults)
		}
	})
}

func TestDrainPaysForNothingTwice(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		steps := fakemodel.Steps(fakemodel.Call("echo", "{}"), done)
		moveOn := func(t *testing.T, a *agent, old *replica) {
			a.fails(t, old, fault.Unavailable, "shutting down")
			equal(t, "replies kept", len(a.replies), 1)
			fresh := serve(t, wire, steps)
			a.see = nil
			equal(t, "tools run", a.answers(t, fresh, "done").ran(), "echo{};")
			equal(t, "model calls", [2]int{len(old.Requests()), len(fresh.Requests())}, [2]int{1, 1})
		}
		drainInCall := func(t *testing.T, handler fakemodel.Handler) *replica {
			self := make(chan *replica, 1)
			r := serve(t, wire, func(request fakemodel.Request) fakemodel.Reply {
				(<-self).drain()
				return handler(request)
			})
			self <- r
			return r
		}
		t.Run("in a model call", func(t *testing.T) { moveOn(t, newAgent(), drainInCall(t, steps)) })
		t.Run("in the last model call", func(t *testing.T) { newAgent().answers(t, drainInCall(t, always(done)), "done") })
		t.Run("while tools run", func(t *testing.T) {
			r, a := serve(t, wire, steps), newAgent()
			a.see = func(m *pb.RunAgentResponse) bool {
				if m.GetToolRequest() != nil {
					r.rpc.Drain(1 << 62) // returns only if the loop does not wait for them
				}
				return true
			}
			moveOn(t, a, r)
		})
		t.Run("between attempts", func(t *testing.T) {
			r := drainInCall(t, always(fakemodel.Reply{Status: 429, Header: http.Header{"Retry-After": {"15"}}}))
			newAgent().fails(t, r, fault.Unavailable, "shutting down")
		})
	})
}
