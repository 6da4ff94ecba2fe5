//go:build live

package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/servers"
)

// startLlama serves the model that `make test-live` has fetched, on one thread. It
// returns the base URL.
func startLlama(t *testing.T) string {
	program, err := exec.LookPath("llama-server")
	must(t, err)
	template, err := filepath.Abs("../tools/live/chat.jinja")
	must(t, err)
	ports, err := servers.FreePorts(1)
	must(t, err)
	address := "http://127.0.0.1:" + ports[0]
	llama := &servers.Process{
		Args: []string{program, "--model", os.Getenv("LIVE_MODEL"), "--chat-template-file", template, "--jinja",
			"--host", "127.0.0.1", "--port", ports[0], "--threads", "1", "--parallel", "1", "--ctx-size", "2048", "--temp", "0", "--api-key", "live-key"},
		Env: []string{"MKL_NUM_THREADS=1"}, Dir: t.TempDir(),
		Ready: func(ctx context.Context) error { _, err := get(ctx, address+"/health"); return err },
	}
	must(t, llama.Start())
	t.Cleanup(llama.Kill)
	return address + "/v1"
}

func TestLiveServer(t *testing.T) {
	base := startLlama(t)
	c := alone(t).with("TRESTLE_MODEL_MAX_OUTPUT", "100")
	c.ok("inference", "add", "llama", "--source", "openai_compatible", "--base-url", base, "--api-key", "live-key", "--model", "smol", "--default")
	c.ok("inference", "add", "wrong", "--source", "openai_compatible", "--base-url", base, "--api-key", "not-the-key", "--model", "smol")
	ran := c.try("run", "--verbose", newPkg(t, "", `import { agent } from "@trestle/sdk";
		const object = (name, values) => ({ type: "object", properties: { [name]: { enum: values } }, required: [name], additionalProperties: false });
		export default async () => {
			const asked = [], failure = (e) => e.code + ": " + e.message;
			const weather = { name: "weather", description: "Gives a city's weather.", inputSchema: object("city", ["Paris", "Oslo"]),
				execute({ city }) { asked.push(city); return "It is sunny."; } };
			const text = await agent("What is the weather in Paris?", { builtins: "none", tools: [weather], maxIterations: 1 });
			const answer = await agent("The sun shines. How is the sky?", { builtins: "none", schema: object("sky", ["sunny", "rainy"]) });
			const refused = await agent("Hi.", { builtins: "none", provider: "wrong" }).catch(failure);
			// No table has this model's window of 2,048 tokens, and the report is over 10,000.
			let reports = 0;
			const report = { ...weather, execute: () => Array.from({ length: 1000 }, (_, day) => "Day " + day + " was sunny.").join(" ") + reports++ };
			const long = await agent("What is the weather in Paris?", { name: "long", builtins: "none", tools: [report], maxIterations: 1 });
			return { asked, answer, text, refused, reports, long };
		};`).Dir)
	t.Log(ran.Stderr, ran.Stdout)
	equal(t, "exit code", ran.Code, 0)
	matches(t, strings.Join(strings.Fields(ran.Stdout), ""), `"asked":\["(Paris|Oslo)"`, `"answer":\{"sky":"(sunny|rainy)"\}`, `"text":"[^"]`,
		`"refused":"PROVIDER_ERROR[^"]*HTTP401`, `"reports":[1-9]`, `"long":"[^"]`)
	matches(t, ran.Stderr, `long: shortens its conversation from about \d{5} tokens to 1?\d{3}\n`)
	matches(t, ran.Stderr, `agent-1: done \(\d model calls, [1-9]\d* tokens in, [1-9]\d* out`)
}

// A model of this size gets the cases wrong. So this judges only that each is run, checked, judged and counted.
func TestLiveEvaluation(t *testing.T) {
	c := alone(t).with("TRESTLE_MODEL_MAX_OUTPUT", "200")
	c.ok("inference", "add", "llama", "--source", "openai_compatible", "--base-url", startLlama(t), "--api-key", "live-key", "--model", "smol", "--default")
	ran := c.try("eval", example(t, "refund-desk"), "--model", "llama/smol", "--concurrency", "1", "--threshold", "0", "--out", "report.json")
	t.Log(ran.Stderr, ran.Stdout)
	equal(t, "exit code", ran.Code, 0)
	matches(t, ran.Stdout, `\(all cases\) +llama/smol +[0-3]/3 +\d+% +\d+% to \d+% +no price +[1-9]\d+ `)
	report := decode[evalReport](t, readFileText(t, filepath.Join(c.home, "report.json")))
	t.Logf("%+v", report.trial(t, "an old order").Checks)
	if report.JudgeUsage.InputTokens == 0 {
		t.Error("the judge was not called")
	}
}
