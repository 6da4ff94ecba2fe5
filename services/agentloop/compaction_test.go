package agentloop_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	pb "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/compaction"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func asksSummary(r fakemodel.Request) bool { return strings.HasPrefix(r.System, "You summarize") }

// smallWindow gives a budget of 4000 tokens to a model that no table lists.
func smallWindow(s *settings) { s.ContextWindow = 8000 }

// reader is an agent with an unlisted model, whose every result has about that many tokens.
func reader(turns uint32, tokens int) *agent {
	a := newAgent()
	a.spec.Model, a.spec.MaxIterations = "small", turns
	a.spec.Tools = append(a.spec.Tools, &pb.ToolSpec{Name: "read", InputSchemaJson: `{"type":"object"}`, Looks: true})
	a.amend = func(_ *pb.ToolCall, result *pb.ToolResult) { result.Text += strings.Repeat("x", tokens*287/100) }
	return a
}

// worker calls a tool with new arguments while it may, and gives summary when asked for one.
func worker(summary fakemodel.Reply, call func(turn int) fakemodel.Reply) fakemodel.Handler {
	var turns atomic.Int32
	return func(r fakemodel.Request) fakemodel.Reply {
		switch {
		case asksSummary(r):
			return summary
		case len(r.Tools) == 0:
			return done
		}
		return call(int(turns.Add(1)))
	}
}

func echoTurn(turn int) fakemodel.Reply { return fakemodel.Call("echo", fmt.Sprintf(`{"n":%d}`, turn)) }

func (a *agent) methods() (all string) {
	for _, c := range a.compactions {
		all += c.GetMethod() + " "
	}
	return all
}

func TestSummariesKeepALongAgentSmall(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		r := serve(t, wire, worker(fakemodel.Text("THE GIST"), func(turn int) fakemodel.Reply {
			reply := echoTurn(turn)
			reply.Reasoning, reply.ToolCalls[0].ID = "hmm", fmt.Sprint("id", turn%9)
			return reply
		}), smallWindow)
		a := reader(40, 300)
		a.spec.Reasoning = &pb.Reasoning{Effort: "high"}
		a.answers(t, r, "done")
		ids := map[string]bool{}
		for _, batch := range a.batches {
			ids[batch[0].GetId()] = true
		}
		equal(t, "turns and their distinct IDs", [2]int{len(a.batches), len(ids)}, [2]int{40, 40})
		if n := len(a.compactions); n < 4 || len(a.transcript) > 30 || a.methods() != strings.Repeat("summarized ", n) {
			t.Fatalf("%d messages after: %s", len(a.transcript), a.methods())
		}
		first := a.compactions[0]
		equal(t, "metered", first.GetCall().GetUsage().GetOutputTokens(), 20)
		equal(t, "over the budget before, and under it after", first.GetTokens() < 4000 && first.GetTokens()+first.GetReclaimed() > 4000, true)

		before, summaries := "", 0
		for _, request := range r.Requests() {
			body := strings.ReplaceAll(string(request.Body), cacheMark, "")
			if asksSummary(request) {
				equal(t, "the summary reasons", strings.Contains(body, "effort") || strings.Contains(body, "thinking"), false)
				equal(t, "the last summary is summarized", strings.Contains(body, "THE GIST"), summaries > 0)
				before, summaries = "", summaries+1
				continue
			}
			equal(t, "earlier messages keep their bytes", strings.HasPrefix(body, before), true)
			equal(t, "summaries shown", strings.Count(body, "THE GIST"), min(summaries, 1))
			before = body[:strings.LastIndex(body, "]")]
		}
		contains(t, before, `got {\"n\":3}`, `got {\"n\":39}`)
	})
}

// The fake model refuses a call without its result, and a result without its call.
func TestCompactionSplitsNoExchange(t *testing.T) {
	t.Parallel()
	var handler atomic.Pointer[fakemodel.Handler]
	r, summaries := serve(t, fakemodel.Anthropic, func(r fakemodel.Request) fakemodel.Reply { return (*handler.Load())(r) }, smallWindow), 0
	rapid.Check(t, func(t *rapid.T) {
		widths, start := rapid.SliceOfN(rapid.IntRange(0, 3), 14, 14).Draw(t, "calls of each turn"), len(r.Requests())
		handler.Store(new(worker(fakemodel.Text("gist"), func(turn int) (reply fakemodel.Reply) {
			// An empty reply puts feedback between the exchanges.
			for i := range max(widths[turn%len(widths)], turn%2) {
				reply.ToolCalls = append(reply.ToolCalls, echoTurn(turn*10+i).ToolCalls...)
			}
			return reply
		})))
		a := reader(10, rapid.IntRange(100, 900).Draw(t, "tokens"))
		err := a.run(r)
		if err != nil || len(a.batches) != 10 || len(r.Rejected()) > 0 {
			t.Fatalf("%v after %d turns; refused: %v", err, len(a.batches), r.Rejected())
		}
		paid := 0
		for _, request := range r.Requests()[start:] {
			if text := request.Prompt(); asksSummary(request) {
				if paid++; strings.Count(text, "[call ") != strings.Count(text, "[result of ") {
					t.Fatalf("the text to summarize splits an exchange:\n%s", text)
				}
			}
		}
		if summaries += paid; paid > len(a.compactions) {
			t.Fatalf("%d summaries for: %s", paid, a.methods())
		}
	})
	equal(t, "some summaries", summaries > 0, true)
}

func TestMadeUpIDsStayUniqueOverSummariesAndResumes(t *testing.T) {
	t.Parallel()
	for _, id := range []string{"", "call_0", "call_5_1"} {
		r := serve(t, fakemodel.OpenAI, worker(fakemodel.Text("gist"), func(turn int) fakemodel.Reply {
			call := fmt.Sprintf(`{"id":%q,"function":{"name":"echo","arguments":{"n":%d,"of":%%d}}}`, id, turn)
			return chunks(calls(fmt.Sprintf(call, 1)), calls(fmt.Sprintf(call, 2)), finish("tool_calls"))
		}), smallWindow)
		a, ids := reader(20, 200).resumed(t, r), map[string]bool{}
		for _, call := range slices.Concat(a.batches...) {
			ids[call.GetId()] = true
		}
		equal(t, "distinct IDs", len(ids), 40)
		contains(t, a.methods(), "summarized summarized")
	}
}

func TestSummariesDoNotHideThatAnAgentIsStuck(t *testing.T) {
	t.Parallel()
	for want, stuck := range map[string]func(turn int) fakemodel.Reply{
		"same arguments":     func(int) fakemodel.Reply { return echoTurn(0) },
		"failed for 5 turns": func(turn int) fakemodel.Reply { return fakemodel.Call("fail", fmt.Sprintf(`{"n":%d}`, turn)) },
	} {
		r, a := serve(t, fakemodel.OpenAI, worker(fakemodel.Text("gist"), func(turn int) fakemodel.Reply {
			if turn > 8 {
				return stuck(turn)
			}
			return echoTurn(turn)
		}), smallWindow), reader(30, 1100)
		a.fails(t, r, fault.ProgramError, want)
		equal(t, "replies", len(a.replies), 13)
	}
}

func TestRepeatedReadsShrinkFirst(t *testing.T) {
	t.Parallel()
	inputs := []string{`{"path":"a"}`, `{"path":"a","offset":9}`, `{"path":"b"}`, `{"path":"./a","offset":1}`}
	r := serve(t, fakemodel.OpenAI, worker(done, func(turn int) fakemodel.Reply { return fakemodel.Call("read", inputs[turn-1]) }), smallWindow)
	equal(t, "methods", reader(4, 1100).answers(t, r, "done").methods(), "deduped ")
	for i := range inputs {
		equal(t, inputs[i]+" shrank", r.Requests()[4].Messages[2*i+2].ToolResults[0].Text == compaction.StaleNote, i == 0)
	}
}

func TestSummariesThatAreNotWorthIt(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.OpenAI, worker(done, echoTurn), smallWindow)
	equal(t, "with no middle", reader(2, 5000).answers(t, r, "done").methods(), "cut cut ")
	equal(t, "calls", len(r.Requests()), 3)

	for _, summary := range []fakemodel.Reply{{Text: strings.Repeat("long ", 9000)}, {}, {Text: "cut", Stop: fakemodel.StopLength}} {
		r = serve(t, fakemodel.OpenAI, worker(summary, echoTurn), smallWindow)
		a := reader(11, 440).answers(t, r, "done")
		equal(t, "methods", a.methods(), "none none none ")
		equal(t, "the summary is metered", a.compactions[0].GetCall().GetUsage().GetModelCalls(), 1)
		equal(t, "calls, of which one is for a summary", len(r.Requests()), 13)
	}
	r = serve(t, fakemodel.OpenAI, worker(fakemodel.Reply{Status: 400, Error: "no summaries"}, echoTurn), smallWindow)
	reader(11, 440).fails(t, r, fault.ProviderError, "no summaries")
}

func TestBudgetAndReportedUsage(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		model    string
		reported int
		want     *pb.Compacting
	}{
		{"unlisted", 1, nil},
		{"unlisted", 1e6, &pb.Compacting{Budget: 150_000}},
		{"claude-haiku-4-5", 1e6, &pb.Compacting{Budget: 136_000, ContextTokens: 200_000}},
		{"claude-sonnet-4-6", 1e6, nil},
	} {
		reply := echoTurn(1)
		reply.Usage = &fakemodel.Usage{Input: c.reported}
		r, a := serve(t, fakemodel.OpenAI, fakemodel.Steps(reply, done)), reader(1, 50_000)
		var got *pb.Compacting
		a.spec.Model, a.see = c.model, func(m *pb.RunAgentResponse) bool {
			if m.GetCompacting() != nil {
				got = m.GetCompacting()
				equal(t, "thousands of tokens, scaled by at most 4", got.GetTokens()/1000, 200)
				got.Tokens = 0
			}
			return true
		}
		if a.answers(t, r, "done"); !proto.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.model, got, c.want)
		}
	}
}

func TestImagesDoNotComeBackAfterASummary(t *testing.T) {
	t.Parallel()
	r, a := serve(t, fakemodel.Anthropic, worker(fakemodel.Text("gist"), echoTurn), func(s *settings) { s.ContextWindow = 16_000 }), reader(12, 300)
	pad := a.amend
	a.amend = func(call *pb.ToolCall, result *pb.ToolResult) {
		if pad(call, result); len(a.batches) < 7 {
			result.Media = []*pb.Media{{MimeType: "image/png", Data: fakemodel.PNG(1, 1)}}
		}
	}
	contains(t, a.answers(t, r, "done").methods(), "summarized")
	last := r.Requests()[len(r.Requests())-1]
	contains(t, last.Messages[2].ToolResults[0].Text, "No longer shown")
	equal(t, "images", len(last.Media()), 0)
}

func TestLookingAtNothingNew(t *testing.T) {
	t.Parallel()
	play := func(turns uint32, tool func(turn int) string) (*agent, *replica) {
		a := reader(turns, 0)
		a.amend = func(_ *pb.ToolCall, result *pb.ToolResult) { result.Text = "the same" }
		return a, serve(t, fakemodel.OpenAI, worker(done, func(turn int) fakemodel.Reply {
			return fakemodel.Call(tool(turn), fmt.Sprintf(`{"n":%d}`, turn))
		}))
	}
	every := func(n int, other string) func(int) string {
		return func(turn int) string { return map[bool]string{true: other, false: "read"}[turn%n == 0] }
	}
	a, r := play(30, every(99, ""))
	a.fails(t, r, fault.ProgramError, "8 turns", "already seen")
	equal(t, "turns", len(a.batches), 9)
	equal(t, "an early nudge", r.Requests()[4].Last().Text, "")
	contains(t, r.Requests()[5].Last().Text, "last 4 turns showed you nothing new")

	a, r = play(30, every(2, "fail"))
	a.fails(t, r, fault.ProgramError, "already seen")
	equal(t, "turns, of which the failed ones are neutral", len(a.batches), 17)

	a, r = play(30, every(8, "echo"))
	a.answers(t, r, "done")

	// Nine files in a circle: most have been summarized away when they come again.
	r = serve(t, fakemodel.OpenAI, worker(fakemodel.Text("gist"), func(turn int) fakemodel.Reply {
		return fakemodel.Call("read", fmt.Sprintf(`{"path":"%d"}`, turn%9))
	}), smallWindow)
	reader(30, 550).answers(t, r, "done")
}
