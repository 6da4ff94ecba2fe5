package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// retryWith deploys another source in place of a package's, and starts a retry of its failed run on that.
func (c *client) retryWith(flow pkg, failed, source string) string {
	c.t.Helper()
	equal(c.t, "the status of the run to retry", c.await(failed).Status, "failed")
	must(c.t, os.WriteFile(filepath.Join(flow.Dir, "src/index.ts"), []byte(defineImports+source), 0o644))
	c.ok("deploy", flow.Dir)
	return c.ok("runs", "retry", failed, "--latest", "--no-wait")
}

func TestARetryAsksForWhatItsVersionNeeds(t *testing.T) {
	t.Parallel()
	c := sharedDev(t)
	version := func(options, body string) string {
		return `export default Chain({ id: "c", steps: [node("pay", async (_, ctx) => {` + body + `}, {` + options + `})] });`
	}
	const fails, mail = `throw new Error("not yet");`, `await ctx.approve("Send the mail?");`
	flow := newPkg(t, "", defineImports+version("", fails))
	c.ok("deploy", flow.Dir)
	approve := func(id, prompt string) {
		t.Helper()
		g := c.awaitGate(id, "c/pay")
		equal(t, "the question", g.Prompt, prompt)
		c.ok("respond", id, g.ID, "--value", "approve")
	}

	id := c.retryWith(flow, c.start(flow.Slug), version(`approval: "Pay $5?"`, `if (ctx.redelivery) { `+mail+` }`+fails))
	approve(id, "Pay $5?")
	approve(id, "Send the mail?")

	id = c.retryWith(flow, id, version(`approval: "Pay $500?"`, `await ctx.approve("Delete the account?");`+mail+fails))
	approve(id, "Pay $500?")
	approve(id, "Delete the account?")
	approve(id, "Send the mail?")

	id = c.retryWith(flow, id, version(`approval: "Pay $500?"`, `await ctx.approve("Delete the account?");`+mail+`return "paid";`))
	equal(t, "the output, with the same questions not asked again", string(c.await(id).Output), `"paid"`)
}

func TestARetryAsksAgainWhenAssigneesOrOptionsChange(t *testing.T) {
	t.Parallel()
	const admins, choice = `assignees: ["role:admin"]`, `, options: ["a", "b"]`
	for _, kind := range []struct {
		key, source string
		changes     []string
	}{
		{"c/pay", `export default Chain({ id: "c", steps: [node("pay", async (_, ctx) => {
			const value = await ctx.ask("Refund?", { OPTIONS }); END })] });`, []string{admins, admins + choice}},
		{"ok", `import { humanInput as ask } from "@trestle/sdk"; export default async () => {
			const { value } = await ask({ key: "ok", prompt: "Refund?", input: { kind: "text" }, OPTIONS }); END };`, []string{admins}},
	} {
		t.Run(kind.key, func(t *testing.T) {
			t.Parallel()
			c := sharedDev(t)
			version := func(options, end string) string {
				return strings.NewReplacer("OPTIONS", options, "END", end).Replace(kind.source)
			}
			const fails = `throw new Error("not yet");`
			flow := newPkg(t, "", defineImports+version("", fails))
			c.ok("deploy", flow.Dir)
			id := c.start(flow.Slug)
			c.respond(id, kind.key, "yes")
			for _, options := range kind.changes {
				id = c.retryWith(flow, id, version(options, fails))
				c.respond(id, kind.key, "a")
			}
			id = c.retryWith(flow, id, version(kind.changes[len(kind.changes)-1], "return value;"))
			equal(t, "the output, with the same question not asked again", string(c.await(id).Output), `"a"`)
		})
	}
}

func retriedHooks(t *testing.T, r *routed) {
	requests := r.answer(fakemodel.Steps(fakemodel.Call("wipe", "{}"), say("done")))
	version := func(hook, other string) string {
		return `let begin; const begun = new Promise((done) => begin = done);
			const wipe = fn("wipe", (_, ctx) => ctx.redelivery ? "wiped" : new Promise(() => begin()), { effects: "idempotent" });
			const a = Agent({ id: "a", tools: [wipe] }).after("step", ({ toolCalls }) => (` + hook + `));
			export default Parallel({ id: "p", branches: { a, b: node("b", async () => {` + other + `}) } });`
	}
	flow := newPkg(t, "", defineImports+version(`{}`, `await begun; throw new Error("not yet");`))
	r.ok("deploy", flow.Dir)
	id := r.retryWith(flow, r.start(flow.Slug), version(`{ approve: toolCalls.map(({ id }) => ({ id, prompt: "Wipe?" })) }`, ""))
	r.respond(id, "wipe", "deny")
	equal(t, "the output", string(r.await(id).Output), `{"a":"done","b":null}`)
	equal(t, "model calls", len(requests()), 2)
	equal(t, "whether the model was told of the denial", strings.Contains(requests()[1].Last().ToolResults[0].Text, "denied"), true)
}
