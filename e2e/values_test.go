package e2e

import (
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

const (
	richValue  = `({ set: new Set([1]), map: new globalThis.Map([["a", 2n ** 64n]]), bytes: Buffer.from("hi") })`
	richJSON   = `{"set":[1],"map":{"a":"18446744073709551616"},"bytes":"aGk="}`
	longNumber = `{"id":7391054826631904257}`
)

func TestValuesKeepTheirMeaningAsJSON(t *testing.T) {
	t.Parallel()
	c := sharedDev(t)
	echo := newPkg(t, "", program(`return input;`))
	c.ok("deploy", echo.Dir)

	// Each way out gets a value that JSON lacks, and one with a number that JavaScript cannot hold.
	both := "[" + richJSON + "," + longNumber + "]"
	p := c.play(t, job{input: longNumber, model: fakemodel.Steps(fakemodel.Call("t", longNumber), fakemodel.Text(longNumber)), body: `
		const { step, workflows } = await import("@trestle/sdk"), rich = ` + richValue + `;
		const t = { name: "t", description: "", inputSchema: {}, execute: (given) => [rich, given] };
		const answer = await agent("go", { tools: [t], schema: { type: "object" } });
		return [[rich, answer], await step("s", () => [rich, input]), await workflows.call("` + echo.Slug + `", [rich, input])];`})
	p.returned("[" + both + "," + both + "," + both + "]")
	equal(t, "the tool's result", p.requests[1].Last().ToolResults[0].Text, both)

	c.play(t, job{input: "[" + longNumber + "]", define: `export default Map({ id: "m", over: (list) => list, each: node("t", async (item, ctx) => {
		ctx.state.set("k", [` + richValue + `, item]);
		return [ctx.state.get("k"), await ctx.step("s", () => [` + richValue + `, item])]; }) });`}).returned("[[" + both + "," + both + "]]")

	const ids = `[7391054826631904257,7391054826631904258]`
	c.play(t, job{input: ids, define: `export default Map({ id: "m", over: (list) => list, each: node("t", (id) => id) });`}).returned(ids)
	equal(t, "a bare number", strings.TrimSpace(c.ok("run", echo.Slug, "--input", "7391054826631904257")), "7391054826631904257")
}

func TestAnOutputMayBeNestedToItsLimit(t *testing.T) {
	t.Parallel()
	c := sharedDev(t)
	const nest = `const nest = (depth) => JSON.parse("[".repeat(depth) + "]".repeat(depth));`
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	flow := newPkg(t, "", program(nest+`return step("deep", () => nest(input));`))
	equal(t, "whether the output is whole", c.ok("run", flow.Dir, "--input", "10000") == nested(10_000), true)
	equal(t, "whether --json has it", strings.Contains(c.ok("run", flow.Dir, "--input", "10000", "--json"), `"output":`+nested(10_000)), true)
	matches(t, c.fails("run", flow.Dir, "--input", "10001"), "nested over 10,000 deep")

	flow = newPkg(t, "", defineImports+nest+`const last = { run: node("t", () => nest(9989)), input: () => 0 };
		export default Chain({ id: "c", steps: [
		node("deep", nest), Switch({ id: "s", on: () => "x", cases: { x: Map({ id: "m", over: (all) => all, each: last }) } }),
	] });`)
	equal(t, "whether a flow's output is whole", c.ok("run", flow.Dir, "--input", "9990") == nested(9_990), true)
	matches(t, c.fails("run", flow.Dir, "--input", "9991"), "nested over 9,990 deep")
}

func TestNoArgumentOfACallIsIgnored(t *testing.T) {
	t.Parallel()
	c := sharedDev(t)
	c.play(t, job{body: `const { step } = await import("@trestle/sdk"), said = (e) => e.message;
		return [await parallel([() => 1], { limit: 10 }).catch(said), await step("s", () => 1, { attempts: 3 }).catch(said)];`}).
		returned(`["parallel() has no option \"limit\"","step() has no option \"attempts\""]`)
	c.play(t, job{define: `export default Chain({ id: "c", steps: [node("t", (_, ctx) => Promise.all([
		() => ctx.step("s", () => 1, { a: 1 }), () => ctx.sleep(1, { b: 1 }), () => ctx.state.set("k", 1, { c: 1 }), () => ctx.progress("", 1, { d: 1 }),
		() => ctx.approve("?", { e: 1 }), () => ctx.ask("?", { f: 1 }), () => ctx.waitFor("x", { g: 1 }),
	].map(async (call) => { try { await Promise.race([call(), 0]); } catch (e) { return /has no option "(.)"/.exec(e.message)[1]; } })))] });`}).
		returned(`["a","b","c","d","e","f","g"]`)
}
