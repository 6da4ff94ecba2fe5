package e2e

import "testing"

func TestWhatTheWorkerHoldsCountsAsTheRuns(t *testing.T) {
	const (
		limit = `"resources": {"memory": "256MiB"},`
		tools = `const range = (n) => Array.from({ length: n }, (_, i) => i), give = (value) => node("give", value, { effects: "read" });`
		// Some 4 MB of JSON, which take over 256 MiB once they are decoded.
		objects = `Array(600_000).fill({ a: 0 })`
	)
	onDev(t, func(t *testing.T, c *client) {
		for name, hog := range map[string]job{
			"many small open calls": {body: `const { humanInput } = await import("@trestle/sdk"), prompt = "x".repeat(60_000);
				await Promise.all(Array.from({ length: 900 }, (_, i) => humanInput({ key: "k" + i, prompt, input: { kind: "text" } })));`},
			"a child's input": {body: `await (await import("@trestle/sdk")).workflows.run("any", ` + objects + `);`},
			"a value that a schema checks": {
				define: tools + `export default Chain({ id: "c", steps: [give(() => ` + objects + `), node("use", () => 1, { input: { type: "array" } })] });`,
			},
		} {
			t.Run(name, func(t *testing.T) {
				hog.descriptor = limit
				equal(t, "attempts", c.play(t, hog).failed("OUT_OF_MEMORY", "what the worker held").run.GetAttempt(), 1)
			})
		}
		t.Run("nested Maps take turns with a large result", func(t *testing.T) {
			c.play(t, job{descriptor: limit, define: tools + `
				const inner = Map({ id: "inner", over: () => range(8), each: { input: ({ results }) => results.give.length, run: node("same", (n) => n) } });
				export default Chain({ id: "c", steps: [
					give(() => "x".repeat(1 << 20)), Map({ id: "outer", over: () => range(8), each: inner }), node("sum", (all) => all.flat().reduce((a, b) => a + b) >> 20),
				] });`}).returned("64")
		})
		t.Run("a Map fails as soon as its outputs are too large", func(t *testing.T) {
			c.play(t, job{define: tools + `export default Map({ id: "m", over: () => range(100), each: give((i) => {
				if (i > 90) process.exit(1);
				return "x".repeat(1 << 20);
			}) });`}).failed("LIMIT_EXCEEDED", "25 MiB of JSON")
		})
	})
}
