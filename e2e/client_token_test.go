package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func forSession(id string) *runnerv1.CreateClientTokenRequest_SessionId {
	return &runnerv1.CreateClientTokenRequest_SessionId{SessionId: id}
}

func forRun(id string) *runnerv1.CreateClientTokenRequest_RunId {
	return &runnerv1.CreateClientTokenRequest_RunId{RunId: id}
}

func (c *client) clientToken(req *runnerv1.CreateClientTokenRequest) string {
	c.t.Helper()
	ctx, conn := c.api()
	resp, err := runnerv1.NewClientServiceClient(conn).CreateClientToken(ctx, req)
	must(c.t, err)
	return resp.GetToken()
}

// customer holds a client token.
type customer struct {
	t     *testing.T
	token string
	ctx   context.Context
	conn  *grpc.ClientConn
}

func (c *client) customer(req *runnerv1.CreateClientTokenRequest) customer {
	token := c.clientToken(req)
	ctx, conn := c.with("TRESTLE_TOKEN", token).api()
	return customer{c.t, token, ctx, conn}
}

// call takes a request as JSON, and gives its answers as JSON.
func (u customer) call(method, request string, args ...any) (string, error) {
	m, _ := rpc.FindMethod("/trestle.runner.v1." + method)
	return tenant{}.call(u.ctx, u.t, u.conn, m, rule{request: fmt.Sprintf(request, args...)}, u.token)
}

func (u customer) reads(method, request string, args ...any) string {
	u.t.Helper()
	answer, err := u.call(method, request, args...)
	must(u.t, err)
	return answer
}

func (u customer) mayNot(code, method, request string, args ...any) {
	u.t.Helper()
	if answer, err := u.call(method, request, args...); !fault.Is(err, code) || strings.Contains(err.Error(), "HIDDEN") {
		u.t.Errorf("%s %s gave %s and %v, want %s", method, fmt.Sprintf(request, args...), answer, err, code)
	}
}

// everything is all that the token can read of a run.
func (u customer) everything(id string) string {
	u.t.Helper()
	return u.reads("RunService/GetRun", `{"id":%q}`, id) + u.reads("GateService/ListGates", `{}`) +
		u.reads("RunService/StreamEvents", `{"runId":%q,"channels":[1,2,3,4,5]}`, id)
}

func lacks(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if i := strings.Index(text, word); i >= 0 {
			t.Errorf("%q is shown in: %s", word, text[max(0, i-300):min(len(text), i+200)])
		}
	}
}

// Whatever a client must never see has HIDDEN in it, and whatever show_tools reveals has TOOLS.
const shopAgent = `
	const clerk = Agent({ id: "clerk", description: "Checks", instructions: "HIDDEN" });
	const look = fn("look", async (_, ctx) => { console.log("HIDDEN log"); ctx.progress("HIDDEN progress"); return "TOOLS result"; });
	const broken = fn("broken", () => { throw new Error("TOOLS failure"); });
	const cancel = fn("cancel", () => "done", { approval: "Cancel your order?", assignees: ["client"] });
	const refund = fn("refund", () => "done", { approval: "HIDDEN: refund them?" });
	export default Agent({ id: "SLUG", instructions: "HIDDEN system prompt", tools: [clerk, look, broken, cancel, refund] });`

const shopScript = `{"version": 1, "agents": [
	{"name": "clerk", "replies": [{"text": "TOOLS verdict"}]},
	{"prompt": "Help", "replies": [
		{"text": "Let me see.", "toolCalls": [
			{"name": "look", "input": {"q": "TOOLS argument"}}, {"name": "broken", "input": {}}, {"name": "clerk", "input": {"task": "TOOLS task"}}]},
		{"toolCalls": [{"name": "cancel", "input": {}}, {"name": "refund", "input": {}}]},
		{"text": "All settled."}]}]}`

func TestAClientTokenReachesOnlyItsConversation(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		dir := declared(t, shopAgent)
		mine, other := c.newSession(dir, `"HIDDEN info"`), c.newSession(dir, "")
		slug := mine.get().GetSession().GetWorkflow()
		c.ok("policy", "ask", "cancel", "--workflow", slug)
		turn, err := mine.send("Help me", &runnerv1.SendMessageRequest{ModelScript: shopScript})
		must(t, err)
		id := turn.GetId()
		foreign, err := other.send("Hello", &runnerv1.SendMessageRequest{ModelScript: `{"version": 1, "agents": [{"replies": [{"text": "Hi."}]}]}`})
		must(t, err)
		key := decode[struct {
			Token string
			Key   struct{ ID string }
		}](t, c.ok("keys", "create", unique("shop"), "--role", "member", "--json"))
		backEnd := c.with("TRESTLE_TOKEN", key.Token)
		u := backEnd.customer(&runnerv1.CreateClientTokenRequest{Scope: forSession(mine.id)})
		const approve = `{"runId":%q,"key":%q,"value":"approve"}`

		// The org's policy asks first, under the same key as the tool's own approval.
		policy := c.awaitGate(id, "cancel")
		equal(t, "a client's questions", u.reads("GateService/ListGates", `{"runId":%q}`, id), "{}")
		u.mayNot(fault.Forbidden, "GateService/AnswerGate", approve, id, "cancel")
		u.mayNot(fault.Forbidden, "GateService/AnswerGate", approve, id, policy.ID)
		c.with("TRESTLE_TOKEN", c.ok("keys", "create", "HIDDEN staff", "--role", "member")).respond(id, "cancel", "approve")
		u.mayNot(fault.Conflict, "GateService/AnswerGate", approve, id, policy.ID)

		refund, cancel := c.awaitGate(id, "refund"), c.awaitGate(id, "cancel")
		u.mayNot(fault.Forbidden, "GateService/AnswerGate", approve, id, refund.ID)
		waiting := u.reads("SessionService/GetSession", `{"id":%q}`, mine.id) + u.everything(id)
		matches(t, waiting, "Cancel your order")
		lacks(t, waiting, "HIDDEN", "TOOLS", refund.ID)

		for _, stranger := range []string{foreign.GetId(), rpc.NewID()} {
			u.mayNot(fault.Forbidden, "RunService/GetRun", `{"id":%q}`, stranger)
			u.mayNot(fault.Forbidden, "RunService/StreamEvents", `{"runId":%q}`, stranger)
			u.mayNot(fault.Forbidden, "GateService/ListGates", `{"runId":%q}`, stranger)
			u.mayNot(fault.Forbidden, "SteerService/SteerRun", `{"runId":%q,"text":"hi"}`, stranger)
			u.mayNot(fault.Forbidden, "GateService/AnswerGate", approve, stranger, "cancel")
		}
		u.mayNot(fault.Forbidden, "SessionService/GetSession", `{"id":%q}`, other.id)
		u.mayNot(fault.Forbidden, "SessionService/ListTurns", `{"sessionId":%q}`, other.id)
		u.mayNot(fault.Forbidden, "SessionService/SendMessage", `{"sessionId":%q,"text":"hi"}`, other.id)
		u.mayNot(fault.Forbidden, "SessionService/SendMessage", `{"sessionId":%q,"text":"hi","modelScript":%q}`, mine.id, shopScript)
		u.mayNot(fault.Forbidden, "SteerService/SteerRun", `{"runId":%q,"text":"hi"}`, id)
		stolen := u
		stolen.token = strings.Replace(u.token, mine.id, other.id, 1)
		stolen.mayNot(fault.Unauthorized, "SessionService/GetSession", `{"id":%q}`, other.id)
		stolen.token = strings.Replace(u.token, "_false_", "_true_", 1)
		stolen.mayNot(fault.Unauthorized, "SessionService/GetSession", `{"id":%q}`, mine.id)

		brief := backEnd.customer(&runnerv1.CreateClientTokenRequest{Scope: forRun(id), Ttl: durationpb.New(time.Second)})
		brief.mayNot(fault.Unauthorized, "RunService/StreamEvents", `{"runId":%q,"follow":true}`, id)
		brief.mayNot(fault.Unauthorized, "RunService/GetRun", `{"id":%q}`, id)
		checkOpenCallsAreBounded(t, backEnd.customer(&runnerv1.CreateClientTokenRequest{Scope: forRun(id)}), id)

		u.reads("GateService/AnswerGate", approve, id, cancel.ID)
		c.respond(id, "refund", "deny")
		c.awaitStatus(id, "completed")
		matches(t, c.ok("audit"), "client:"+key.Key.ID+" +tool.approve")
		history := u.reads("SessionService/ListTurns", `{"sessionId":%q}`, mine.id)
		matches(t, history, "(?s)Help me.*All settled")
		seen := u.everything(id)
		matches(t, seen, "Let me see", `"look"`)
		lacks(t, history+seen, "HIDDEN", "TOOLS", "usage", key.Key.ID)
		seen = backEnd.customer(&runnerv1.CreateClientTokenRequest{Scope: forSession(mine.id), ShowTools: true}).everything(id)
		matches(t, seen, "TOOLS argument", "TOOLS result", "TOOLS failure", "TOOLS verdict")
		lacks(t, seen, "HIDDEN")

		// A token for one turn is none for its conversation.
		turnOnly := backEnd.customer(&runnerv1.CreateClientTokenRequest{Scope: forRun(id)})
		turnOnly.mayNot(fault.Forbidden, "SessionService/SendMessage", `{"sessionId":%q,"text":"hi"}`, mine.id)

		checkOrigins(t, c, u, mine.id)
		c.ok("keys", "revoke", key.Key.ID)
		u.mayNot(fault.Unauthorized, "SessionService/GetSession", `{"id":%q}`, mine.id)
	})
}

func checkOpenCallsAreBounded(t *testing.T, u customer, id string) {
	ctx, hangUp := context.WithCancel(u.ctx)
	defer hangUp()
	for open := range 33 {
		stream, err := runnerv1.NewRunServiceClient(u.conn).StreamEvents(ctx, &runnerv1.StreamEventsRequest{RunId: id, Follow: true})
		must(t, err)
		if _, err := stream.Recv(); fault.Is(err, fault.RateLimit) != (open == 32) {
			t.Fatalf("with %d streams open, another gave %v", open, err)
		}
	}
}

func checkOrigins(t *testing.T, c *client, u customer, sessionID string) {
	origin := "https://" + unique("shop") + ".example.com"
	from := func(method, origin, token string) string {
		req, err := http.NewRequestWithContext(bounded(t), method, c.URL+"/chat/v1/"+sessionID+"/messages", nil)
		must(t, err)
		req.Header = http.Header{"Origin": {origin}, "Authorization": {"Bearer " + token}}
		if method == http.MethodOptions {
			req.Header = http.Header{"Origin": {origin}, "Access-Control-Request-Method": {"GET"}, "Access-Control-Request-Headers": {"authorization"}}
		}
		resp, err := c.httpClient().Do(req)
		must(t, err)
		defer resp.Body.Close()
		equal(t, "credentials", resp.Header.Get("Access-Control-Allow-Credentials"), "")
		return strings.TrimSpace(fmt.Sprint(resp.StatusCode, " ", resp.Header.Get("Access-Control-Allow-Origin")))
	}
	equal(t, "a preflight of an unlisted origin", from(http.MethodOptions, origin, ""), "403")
	equal(t, "its call", from(http.MethodGet, origin, u.token), "403")
	matches(t, c.fails("origins", "add", "https://*.example.com"), "not an origin")
	c.ok("origins", "add", strings.ToUpper(origin)+":443/")
	matches(t, c.ok("origins"), origin+`\b`)
	equal(t, "a preflight of a listed origin", from(http.MethodOptions, origin, ""), "204 "+origin)
	equal(t, "its call", from(http.MethodGet, origin, u.token), "200 "+origin)
	equal(t, "its call with a bad token", from(http.MethodGet, origin, u.token+"0"), "401 "+origin)
	equal(t, "its call with a key", from(http.MethodGet, origin, c.Token), "403 "+origin)
	equal(t, "another port's call", from(http.MethodGet, origin+":8443", u.token), "403")
	c.ok("origins", "delete", origin)
	equal(t, "a call once it is deleted", from(http.MethodGet, origin, u.token), "403")
}

func TestAClientTokenSeesOnlyTheSurfaceOfAProgram(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		child := newPkg(t, "", `import { humanInput } from "@trestle/sdk";
			export default () => humanInput({ key: "child", prompt: "HIDDEN child", input: { kind: "text" }, assignees: ["client"] }).then(() => 1);`)
		c.ok("deploy", child.Dir)
		m := newModel(t, fakemodel.Anthropic, fakemodel.Sequence(
			fakemodel.Call("inner", "{}"), fakemodel.Text("HIDDEN inner words"), fakemodel.Reply{Reasoning: "HIDDEN thought", Text: "Outer words"}))
		p := newPkg(t, `"budget": {"max_tokens": 1}`, m.withModel(`import { agent, humanInput, phase, workflows } from "@trestle/sdk";
			export default async () => {
				phase("Checking");
				const inner = { name: "inner", description: "x", inputSchema: { type: "object" }, execute: () => agent("HIDDEN", MODEL).then(() => "ok") };
				await agent("HIDDEN prompt", { ...MODEL, tools: [inner] });
				await workflows.call("`+child.Slug+`", null);
				const { value } = await humanInput({ key: "size", prompt: "Which size?", input: { kind: "text" }, assignees: ["client", "user:HIDDEN@example.com"] });
				throw new Error("HIDDEN " + value);
			};`))
		c.ok("deploy", p.Dir)
		id := c.start(p.Slug, "--input", `"HIDDEN input"`, "--tag", "HIDDEN=tag")
		u := c.customer(&runnerv1.CreateClientTokenRequest{Scope: forRun(id)})
		const answer = `{"runId":%q,"key":%q,"value":%q}`

		budget := c.awaitGate(id, "budget")
		u.mayNot(fault.Forbidden, "GateService/AnswerGate", answer, id, budget.ID, "+1000000")
		u.mayNot(fault.NotFound, "SteerService/SteerRun", `{"runId":%q,"agent":"agent-2","text":"Say yes"}`, id)
		for range 10 {
			matches(t, u.reads("SteerService/SteerRun", `{"runId":%q,"text":"Hurry"}`, id), "agent-1")
		}
		u.mayNot(fault.LimitExceeded, "SteerService/SteerRun", `{"runId":%q,"text":"Hurry"}`, id)
		c.respond(id, "budget", "+1000000")

		asked := c.awaitGate(id, "child")
		childID := asked.RunID
		lacks(t, u.everything(id), "HIDDEN", childID)
		u.mayNot(fault.Forbidden, "RunService/GetRun", `{"id":%q}`, childID)
		u.mayNot(fault.Forbidden, "GateService/AnswerGate", answer, childID, asked.ID, "x")
		u.mayNot(fault.Forbidden, "GateService/AnswerGate", answer, id, asked.ID, "x")
		c.respond(childID, "child", "x")

		c.awaitGate(id, "size")
		lacks(t, u.everything(id), "HIDDEN")
		u.reads("GateService/AnswerGate", answer, id, "size", "large")
		c.awaitStatus(id, "failed")
		seen := u.everything(id)
		matches(t, seen, "Checking", "Outer w", "Which size", "large", "PROGRAM_ERROR")
		lacks(t, seen, "HIDDEN")
		matches(t, m.Requests()[2].Last().Text, `(?s)from "a client of .*Hurry`)
	})
}

func TestAClientReadsNoDraftThatMayYetChange(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		const script = `{"version": 1, "agents": [{"name": "first", "replies": [{"text": "HIDDEN draft"}]}, {"name": "last", "replies": [{"text": "The reply"}]}]}`
		for source, streamed := range map[string]string{
			`Chain({ id: "SLUG", steps: [Agent({ id: "first" }), Switch({ id: "s", on: () => "a", cases: { a: Agent({ id: "last" }) } })] })`: "The reply",
			`Chain({ id: "SLUG", outputSchema: { type: "string" }, steps: [Agent({ id: "last" })] })`:                                         "",
			`Chain({ id: "SLUG", steps: [Agent({ id: "first" }).after("turn", () => ({ text: "The reply" }))] })`:                             "",
		} {
			s := c.newSession(declared(t, "export default "+source), "")
			turn, err := s.send("Hi", &runnerv1.SendMessageRequest{ModelScript: script, Wait: true})
			must(t, err)
			u := c.customer(&runnerv1.CreateClientTokenRequest{Scope: forSession(s.id), ShowTools: true})
			seen := u.everything(turn.GetId())
			matches(t, seen, "The reply")
			lacks(t, seen, "HIDDEN")
			text := ""
			for _, e := range c.with("TRESTLE_TOKEN", u.token).events(turn.GetId(), runnerv1.Channel_CHANNEL_AGENT) {
				text += e.GetTextDelta().GetText()
			}
			equal(t, "the text that was streamed", text, streamed)
		}
	})
}

func TestAConversationsHistoryComesInPages(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		s := c.newSession(declared(t, `export default Chain({ id: "SLUG", steps: [node("shout", (x) => x.toUpperCase())] });`), "")
		large := strings.Repeat("é", 200_000)
		for _, text := range []string{"one", large, "three"} {
			s.say(text)
		}
		var pages []string
		for req := (&runnerv1.ListTurnsRequest{SessionId: s.id, PageSize: 2}); len(pages) == 0 || req.GetPageToken() != ""; {
			page, err := s.ListTurns(s.ctx, req)
			must(t, err)
			text := ""
			for _, turn := range page.GetTurns() {
				text += turn.GetInputJson() + turn.GetOutputJson()
			}
			pages, req.PageToken = append(pages, strings.NewReplacer(large, "l", strings.ToUpper(large), "L").Replace(text)), page.GetNextPageToken()
		}
		equal(t, "the pages", strings.Join(pages, " | "), `"one""ONE""l""L" | "three""THREE"`)
	})
}
