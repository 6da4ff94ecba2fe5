package e2e

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// heldModel keeps back some of its replies until the test has sent a message.
type heldModel struct {
	t             *testing.T
	reached, sent chan struct{}
	calls         atomic.Int32
}

func newHeldModel(t *testing.T) *heldModel {
	return &heldModel{t: t, reached: make(chan struct{}, 10), sent: make(chan struct{}, 10)}
}

// holding has next answer, and holds the requests with these numbers, from 1.
func (h *heldModel) holding(next fakemodel.Handler, numbers ...int32) fakemodel.Handler {
	return func(r fakemodel.Request) fakemodel.Reply {
		if slices.Contains(numbers, h.calls.Add(1)) {
			h.reached <- struct{}{}
			select {
			case <-h.sent:
			case <-r.Context.Done():
			}
		}
		return next(r)
	}
}

// send sends a message while the model is writing its next held reply.
func (h *heldModel) send(c *client, id, text string) {
	receive(h.t, "the model is called", h.reached)
	c.steer(id, text)
	h.sent <- struct{}{}
}

// steer waits until the runner has heard of the agent.
func (c *client) steer(id, text string) {
	c.t.Helper()
	c.poll("an agent takes the message", func(ctx context.Context, conn *grpc.ClientConn) (bool, error) {
		_, err := runnerv1.NewSteerServiceClient(conn).SteerRun(ctx, &runnerv1.SteerRunRequest{RunId: id, Text: text})
		if fault.Is(err, fault.Conflict) && strings.Contains(err.Error(), "no agent at work") {
			return false, nil
		}
		return true, err
	})
}

var steeringText = regexp.MustCompile(`\[A message from "[^"]+", sent while you were working[^\]]*\]\n\n(.*)`)

// messagesIn lists, for each request, the messages in it, each after the number of replies that came before it.
func messagesIn(requests []fakemodel.Request) string {
	var all []string
	for _, r := range requests {
		var found []string
		for i, m := range r.Messages {
			for _, match := range steeringText.FindAllStringSubmatch(m.Text, -1) {
				found = append(found, fmt.Sprint(i/2, ":", match[1]))
			}
		}
		all = append(all, fmt.Sprint(found))
	}
	return strings.Join(all, " ")
}

func TestAProgramsAgentReadsEachMessageOnce(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		held := newHeldModel(t)
		m := newModel(t, fakemodel.Anthropic, held.holding(fakemodel.Steps(callBash("true"), callTrip, say("too early"), say("done")), 1, 2, 3))
		environment := unique("environment")
		c.ok("environments", "create", environment)
		c.ok("secrets", "set", "KEY", "--value", "hunter2-hunter2", "--environment", environment)
		id := c.start(job{descriptor: grantKey, body: resumable(`await secrets.get("KEY"); return agent("work", { name: "coder", tools: [trip] });`)}.write(t, m),
			"--environment", environment)
		held.send(c, id, "one hunter2-hunter2")
		held.send(c, id, "two") // The crash comes before it is read.

		receive(t, "the model writes its answer", held.reached)
		c.steer(id, "three")
		matches(t, c.fails("runs", "send", id, "--agent", "nobody", "hi"), `no agent at work named "nobody"`, `"coder" \(agent-1\)`)
		matches(t, c.spawn("\ufefffour", "runs", "send", id, "--agent", "coder", "-").wait().Stderr, "Sent to coder")
		held.sent <- struct{}{}

		ended := c.await(id)
		equal(t, "the output", string(ended.Output), `"done"`)
		const one = "1:one [redacted:KEY]"
		equal(t, "the messages in each request", messagesIn(m.Requests()), "[] ["+one+"] ["+one+" 2:two] ["+one+" 2:two 3:three 3:four]")
		matches(t, m.Requests()[3].Last().Text, "give your whole answer again")
		p := &played{t: t, events: c.events(id)}
		equal(t, "sent, read and dropped", fmt.Sprint(p.count("message_sent"), p.count("message_read"), p.count("message_dropped")), "4 4 0")
		log, transcript := c.ok("runs", id, "--verbose"), c.ok("runs", id, "--transcript")
		matches(t, log, `coder: has a message from \S+`, `(?s)Attempt 1 ended.*coder: reads a message from \S+:\s+two`)
		matches(t, transcript, `(?s)one \[redacted.*two.*too early.*three.*four.*done`)
		equal(t, "whether the secret shows", strings.Contains(log+transcript+fmt.Sprint(p.events), "hunter2"), false)
		matches(t, c.fails("runs", "send", id, "hi"), "has ended")

		c.ok("runs", "replay", id)
		equal(t, "the fork's output", string(c.fork(id, "coder:3").Output), `"too early"`)
		equal(t, "the fork's messages", messagesIn(m.Requests()[4:]), "["+one+" 2:two]")
	})
}

func TestAMessageGoesWithTheCallThatWaitsAndOutlastsAFailure(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		held := newHeldModel(t)
		m := newModel(t, fakemodel.Anthropic, held.holding(fakemodel.Sequence(
			fakemodel.Reply{Status: http.StatusInternalServerError, Error: "busy", Header: http.Header{"Retry-After": {"1"}}},
			fakemodel.Reply{Status: http.StatusBadRequest, Error: "no"}, say("done")), 1, 2))
		id := c.start(job{body: `return agent("work");`}.write(t, m))
		held.send(c, id, "one")
		held.send(c, id, "two")
		equal(t, "the status", c.await(id).Status, "failed")
		matches(t, c.ok("runs", id, "--verbose"), "Warning: agent-1: never read a message from")
		c.ok("runs", "retry", id)
		equal(t, "the messages in each request", messagesIn(m.Requests()), "[] [0:one] [0:one 0:two]")
	})
}

func TestAMessageOutlastsACompaction(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		held := newHeldModel(t)
		var turns atomic.Int32
		// A turn is 14,000 tokens, so the eleventh passes the budget. Its message must stay, and the one that is summarized must not come back.
		p := c.play(t, job{body: resumable(`return agent("work", { tools: [trip], maxIterations: 14 });`),
			model: held.holding(func(r fakemodel.Request) fakemodel.Reply {
				if strings.HasPrefix(r.System, "You summarize") {
					return say("THE GIST")
				}
				switch turn := turns.Add(1); turn {
				case 12:
					return callTrip
				case 13:
					return say("done")
				default:
					reply := callBash(fmt.Sprint("echo ", turn))
					reply.Text = strings.Repeat("word ", 11_200)
					return reply
				}
			}, 5, 11),
			meanwhile: func(id string) {
				held.send(c, id, "early")
				held.send(c, id, "late")
			},
		}).returned(`"done"`).rebuildsItsRequests(c)
		matches(t, p.requests[11].Prompt(), "early")
		matches(t, messagesIn(p.requests[12:]), `^\[\d+:late\] \[\d+:late\]$`)
		matches(t, p.requests[12].Last().Text, "(?s)late.*3 turns with tools left")
		equal(t, "compactions, and messages read", fmt.Sprint(p.count("compaction_ended"), p.count("message_read")), "1 2")
	})
}

func steeredTurns(t *testing.T, r *routed) {
	held := newHeldModel(t)
	requests := r.answer(held.holding(fakemodel.Steps(fakemodel.Call("pay", "{}"), fakemodel.Call("pay", "{}"), say("too early"), say("done"), say("later")), 3))
	s := r.newSession(declared(t, `export default Agent({ id: "SLUG", tools: [fn("pay", () => "paid", { approval: true })] })
		.before("step", ({ messages }) => ({ instructions: [String(messages.length)] }));`), "")
	turn, err := s.send("go", new(runnerv1.SendMessageRequest))
	must(t, err)
	id := turn.GetId()
	for _, text := range []string{"one", "two"} {
		r.awaitGate(id, "")
		r.awaitParked(id, "awaiting_input")
		r.ok("runs", "send", id, text)
		r.respond(id, "", "approve")
	}
	held.send(r.client, id, "three")
	equal(t, "the output", string(r.await(id).Output), `"done"`)
	s.say("more").returned(`"later"`)
	equal(t, "the messages in each request", messagesIn(requests()), "[] [1:one] [1:one 2:two] [1:one 2:two 3:three] [1:one 2:two 3:three]")
	equal(t, "messages read", (&played{events: r.events(id)}).count("message_read"), 3)
}

func steeredFlow(t *testing.T, r *routed) {
	held := newHeldModel(t)
	requests := r.answer(held.holding(fakemodel.Sequence(fakemodel.Call("look", "{}"), say("no JSON"), say("{}"), say("{}")), 1))
	id := r.start(declared(t, `export default Chain({ id: "SLUG", steps: [Agent({ id: "coder", outputSchema: { type: "object" }, tools: [fn("look", () => 1)] })] });`))
	held.send(r.client, id, "one")
	equal(t, "the status", r.await(id).Status, "failed")
	// The retry leaves out the model call that was at fault, whose entry holds the message.
	retried := decode[run](t, r.ok("runs", "retry", id, "--json"))
	r.fork(retried.ID, "agent-1:2")
	equal(t, "the messages in each request", messagesIn(requests()), "[] [1:one] [1:one] [1:one]")
}
