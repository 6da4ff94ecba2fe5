package agentloop_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
)

func readTurn(turn int) fakemodel.Reply {
	return fakemodel.Call("read", fmt.Sprintf(`{"path":"%d"}`, turn))
}

func summaries(r *replica) int {
	return len(slices.DeleteFunc(r.Requests(), func(r fakemodel.Request) bool { return !asksSummary(r) }))
}

func TestAWindowIsLearntFromARefusal(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		for _, call := range []func(int) fakemodel.Reply{readTurn, echoTurn} {
			r := serve(t, wire, worker(fakemodel.Text("gist"), call))
			window, page := 8000, 1700
			if wire == fakemodel.OpenAI {
				window, page = 64_000, 13_600 // 39 kB
			}
			r.SetWindow(window)
			reader(9, page).answers(t, r, "done")
			refused := len(r.Rejected())
			if refused == 0 || refused > 2 {
				t.Errorf("%d requests were refused", refused)
			}
			if wire != fakemodel.Bedrock && wire != fakemodel.Responses { // These name no number.
				reader(7, page).answers(t, r, "done")
				equal(t, "refusals of the next agent", len(r.Rejected())-refused, 0)
			}
		}
	})
}

func TestAHugeResultIsCutToFit(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		for _, known := range []int{0, 32_000} {
			r := serve(t, wire, worker(done, echoTurn), func(s *settings) { s.ContextWindow = known })
			r.SetWindow(32_000)
			reader(1, 170_000).answers(t, r, "done")
			shown := r.Requests()[1].Messages[2].ToolResults[0].Text
			contains(t, shown, `got {"n":1}`, "was cut to fit")
			equal(t, "much of it stays, with one note", len(shown) > 30_000 && strings.Count(shown, "was cut") == 1, true)
			equal(t, "refused", len(r.Rejected()) > 0, known == 0)
		}
	})
}

func TestOldOutputGoesBeforeASummaryIsPaidFor(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		call      func(int) fakemodel.Reply
		saves     bool
		summaries int
	}{{readTurn, false, 0}, {echoTurn, true, 0}, {echoTurn, false, 8}} {
		r, a := serve(t, fakemodel.OpenAI, worker(fakemodel.Text("gist"), c.call), func(s *settings) { s.ContextWindow = 128_000 }), reader(20, 13_600)
		r.SetWindow(128_000)
		a.saves = c.saves
		a.answers(t, r, "done")
		if n := summaries(r); n > c.summaries || len(r.Rejected()) > 0 || (n == 0) != (c.summaries == 0) {
			t.Errorf("%d summaries and %d refusals, after: %s", n, len(r.Rejected()), a.methods())
		}
		for _, request := range r.Requests()[1:] {
			if len(request.Last().ToolResults) > 0 {
				equal(t, "the newest result is whole", len(request.Last().ToolResults[0].Text) > 39_000, true)
			}
		}
	}
}

func TestAPromptThatCannotFitFailsSoon(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		r, a := serve(t, wire, always(done)), newAgent()
		r.SetWindow(4000)
		a.transcript = []*pb.Message{message.User(strings.Repeat("word ", 10_000))}
		a.fails(t, r, fault.ProviderError, "shorter prompt")
		equal(t, "refusals", len(r.Rejected()), 1)
	})
}

func TestAnOlderWorkerIsSentNoEditThatItWouldIgnore(t *testing.T) {
	t.Parallel()
	r, a := serve(t, fakemodel.OpenAI, worker(done, readTurn)), reader(3, 13_600)
	r.SetWindow(16_000)
	a.revision = 0
	a.fails(t, r, fault.ProviderError, "maximum context length")
	equal(t, "compactions", a.methods(), "")
}

func TestARefusedFileBecomesANote(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		for _, bad := range []*pb.Media{{MimeType: "image/png", Data: []byte("\x89PNG")}, {MimeType: "application/pdf", Data: []byte("%PDF-1.4")}} {
			r, a := serve(t, wire, worker(done, echoTurn)), reader(2, 0)
			a.amend = func(_ *pb.ToolCall, result *pb.ToolResult) {
				result.Media = []*pb.Media{{MimeType: "image/png", Data: fakemodel.PNG(2, 2)}}
				if len(a.batches) == 1 {
					result.Media = []*pb.Media{bad}
				}
			}
			equal(t, "methods", a.answers(t, r, "done").methods(), "files_replaced ")
			last := r.Requests()[len(r.Requests())-1]
			contains(t, last.Body, "You cannot see this "+bad.GetMimeType())
			equal(t, "the good file stays", len(last.Media()), 1)
		}
		r, a := serve(t, wire, always(done)), newAgent()
		a.transcript[0].Blocks = append(a.transcript[0].Blocks, &pb.Block{Kind: &pb.Block_Media{Media: &pb.Media{MimeType: "image/png", Data: []byte("?"), Filename: "a.png"}}})
		a.answers(t, r, "done")
		contains(t, r.Requests()[0].Body, "You cannot see a.png")
	})
}

func TestAServerThatDropsMessagesInSilence(t *testing.T) {
	t.Parallel()
	const window = 4096
	next := worker(fakemodel.Text("gist"), readTurn)
	r := serve(t, fakemodel.OpenAI, func(r fakemodel.Request) fakemodel.Reply {
		reply, tokens := next(r), r.Tokens()
		for ; tokens > window; tokens -= 900 { // Whole messages go, oldest first.
			reply.Text = "misled"
		}
		reply.Usage = &fakemodel.Usage{Input: tokens, Output: 5}
		return reply
	})
	a := reader(20, 0)
	a.amend = func(_ *pb.ToolCall, result *pb.ToolResult) { result.Text += strings.Repeat("word ", 720) }
	a.answers(t, r, "done")
	for _, m := range a.transcript {
		equal(t, "a reply to half a conversation was kept", message.Text(m) == "misled", false)
	}
	equal(t, "replies that were voided", len(a.retries), 1)
}

func TestTextThatPacksWellIsNoSignOfTruncation(t *testing.T) {
	t.Parallel()
	next := worker(done, readTurn)
	r, a := serve(t, fakemodel.OpenAI, func(r fakemodel.Request) fakemodel.Reply {
		reply := next(r)
		reply.Usage = &fakemodel.Usage{Input: 2000 + 520*r.Step(), Output: 5}
		return reply
	}), reader(3, 0)
	a.amend = func(_ *pb.ToolCall, result *pb.ToolResult) {
		result.Text += strings.Repeat("cell"+strings.Repeat(" ", 36), 250)
	}
	equal(t, "replies that were voided", len(a.answers(t, r, "done").retries), 0)
}

func TestASmallWindowHoldsManyResultsAndALongFirstTurn(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.OpenAI, worker(fakemodel.Text("gist"), func(int) (reply fakemodel.Reply) {
		for i := range 40 {
			reply.ToolCalls = append(reply.ToolCalls, echoTurn(i).ToolCalls...)
		}
		return reply
	}))
	r.SetWindow(8000)
	reader(1, 1000).answers(t, r, "done")

	a := reader(0, 0)
	a.spec.Tools, a.transcript = nil, []*pb.Message{message.User(strings.Repeat("first ", 3400))}
	a.answers(t, r, "done")
	a.transcript, a.answer = append(a.transcript, message.User(strings.Repeat("next ", 3000))), ""
	contains(t, a.answers(t, r, "done").methods(), "summarized")
}
