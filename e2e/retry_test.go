package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

const retriesTwice = `"retry": {"max_attempts": 3, "backoff": "1ms"},`

// serveShop returns the source of post(path), and what lists the paths that were posted to.
// The first request to a path that begins with "flaky" fails.
func serveShop(t *testing.T) (source string, posted func() string) {
	var mu sync.Mutex
	var paths []string
	seen := map[string]bool{}
	url := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		path := r.URL.Path[1:]
		if strings.HasPrefix(path, "flaky") && !seen[path] {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		seen[path], paths = true, append(paths, path)
	}))
	source = fmt.Sprintf(`const post = async (path) => { const r = await fetch("%s/" + path, { method: "POST" }); await r.text(); if (!r.ok) throw new Error(path); };`, url)
	return source, func() string {
		mu.Lock()
		defer mu.Unlock()
		return strings.Join(paths, " ")
	}
}

func TestAnAutomaticRetryRepeatsNothingUnasked(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		post, posted := serveShop(t)
		child := newPkg(t, `"callable_by": "anyone_in_org"`, program(post+`await post("child"); throw Object.assign(new Error("no"), { fatal: true });`))
		c.ok("deploy", child.Dir)
		id := c.start(newPkg(t, retriesTwice, program(post+`
			const call = () => workflows.call("`+child.Slug+`", {}).catch(() => { throw new Error("mine"); });
			await step("child", call, { retries: 2, backoff: "1ms" }).catch(() => {});
			try { await post("flaky-pay"); } catch (error) { await post("failed"); throw error; }
			await step("receipt", async () => { await post("receipt"); return /no JSON/; });`)).Dir)
		matches(t, c.awaitGate(id, "recovered").Prompt, `flaky-pay, followed by POST \S+/failed`)
		c.ok("respond", id, "recovered", "--value", "retry")
		equal(t, "the error", c.await(id).Error.Code, "VALIDATION")
		equal(t, "the requests", posted(), "child flaky-pay failed flaky-pay receipt")
	})
}

func TestARetryKeepsWhatAChildHadFinished(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		post, posted := serveShop(t)
		child := newPkg(t, `"callable_by": "anyone_in_org"`, program(post+`for (const path of ["pay", "flaky-1", "mail", "flaky-2"]) await post(path);`))
		c.ok("deploy", child.Dir)
		failed := c.run(newPkg(t, `"retry": {"max_attempts": 2, "backoff": "1ms"}`, program(`await workflows.call("`+child.Slug+`", {});`)).Dir)
		equal(t, "after an automatic retry", failed.Error.Code+" "+posted(), "CHILD_FAILED pay flaky-1 flaky-1 mail flaky-2")
		c.ok("runs", "retry", failed.ID)
		equal(t, "after a person's", posted(), "pay flaky-1 flaky-1 mail flaky-2 flaky-2")
	})
}

func TestAnAutomaticRetryAsksBeforeAnAgentThatWroteStartsAfresh(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		post, posted := serveShop(t)
		c.play(t, job{
			descriptor: retriesTwice, model: fakemodel.Sequence(fakemodel.Call("pay", "{}"), say("no"), say("no")),
			body: post + `await agent("go", { schema: { type: "object" },
				tools: [{ name: "pay", description: "Pays.", inputSchema: { type: "object" }, execute: () => post("pay") }] });`,
			meanwhile: func(id string) {
				c.awaitGate(id, "starts-afresh")
				c.ok("respond", id, "starts-afresh", "--value", "fail")
			},
		}).failed("OUTCOME_UNKNOWN", "has to start afresh")
		equal(t, "the requests", posted(), "pay")
	})
}

func TestAnAutomaticRetryOfAFlow(t *testing.T) {
	t.Parallel()
	c := ownRouted(t, startDev, map[string]string{})
	post, posted := serveShop(t)
	c.play(t, job{
		descriptor: `"retry": {"max_attempts": 5, "backoff": "1ms"},`,
		define: post + `export default Chain({ id: "c", steps: [
				node("one", () => fs.appendFileSync("log", "1")),
				node("two", () => (fs.appendFileSync("log", "2"), post("flaky"))),
				Agent({ id: "a", outputSchema: { type: "object" } }),
				{ retries: 1, backoff: "1ms", timeout: "500ms", run: node("pay", async () => {
					await post("pay-" + fs.readFileSync("log"));
					await new Promise(() => {});
				}, { effects: "write" }) },
			] });`,
		meanwhile: func(id string) {
			c.awaitGate(id, "outcome-unknown")
			c.ok("respond", id, "outcome-unknown", "--value", "fail")
		},
	}, say("no JSON"), say("{}")).failed("OUTCOME_UNKNOWN", "c/pay").paidFor(2)
	equal(t, "the requests", posted(), "flaky flaky pay-12")
}

func TestACutOffWriteIsAskedAboutPastItsSlotsDeadline(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		c.play(t, job{
			define: `export default Chain({ id: "c", steps: [{ timeout: "700ms", run: node("pay", (_, ctx) => {
				if (ctx.redelivery) return "paid";
				process.exit(9);
			}) }] });`,
			meanwhile: func(id string) {
				c.awaitGate(id, "outcome-unknown")
				time.Sleep(700 * time.Millisecond) // The deadline must pass.
				c.ok("respond", id, "outcome-unknown", "--value", "retry")
			},
		}).returned(`"paid"`)
	})
}
