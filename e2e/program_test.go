package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

func TestProgramResults(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		const nested = `{"z":[1,null,{"é":"😀"}],"a":{}}`
		for name, tc := range map[string]struct{ body, input, want string }{
			"input returns unchanged": {`return input`, nested, nested},
			"no input is null":        {`return [input]`, "", `[null]`},
			"the context": {`const { workspaceDir: dir } = context;
			return [Object.isFrozen(context), context.attempt, context.environment, context.trigger.kind, context.actor.type,
				context.runId === runtime.runId, [process.cwd(), process.env.HOME, runtime.workspaceDir].every((d) => d === dir), fs.readdirSync(".")]`,
				"", `[true,1,null,"manual","user",true,true,[]]`},
			"nothing of the worker's environment": {`return Object.keys(process.env).filter((name) => /^(TRESTLE|ANTHROPIC|OPENAI)_/.test(name))`, "", `[]`},
			"shell": {`fs.mkdirSync("sub"); return shell('basename "$PWD"; echo "$WORD" >&2; exit 3', { cwd: "sub", env: { WORD: "a b" } })`,
				"", `{"exitCode":3,"stdout":"sub\n","stderr":"a b\n"}`},
			"shell's timeout":  {`return (await shell("sleep 60", { timeoutMs: 50 })).exitCode`, "", `143`},
			"shell's refusals": {`return Promise.all([shell("yes", { maxBuffer: 10 }), shell("ls", { cwd: ".." })].map((p) => p.catch((e) => e.code)))`, "", `["LIMIT_EXCEEDED","VALIDATION"]`},
			"parallel":         {`return parallel([() => shell("echo a").then((r) => r.stdout), () => { throw new Error("no") }])`, "", `["a\n",null]`},
			"open calls end":   {`void shell("sleep 600"); setInterval(() => {}, 1000); return 1`, "", `1`},
			"a crash restarts in an empty workspace": {`const seen = fs.readdirSync("."); fs.writeFileSync("left", "");
			if (context.attempt === 1) process.exit(0); return [context.attempt, seen]`, "", `[2,[]]`},
		} {
			t.Run(name, func(t *testing.T) { c.play(t, job{body: tc.body, input: tc.input}).returned(tc.want) })
		}
	})
}

func TestProgramFailures(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		for name, tc := range map[string]struct{ body, code, says string }{
			"a throw":            {"\n\nthrow new Error('low tide')", "PROGRAM_ERROR", "src/index.ts:5:"},
			"a code of its own":  {`throw Object.assign(new Error("low tide"), { code: "NO_WATER" })`, "NO_WATER", "low tide"},
			"missing input":      {`return input.name`, "PROGRAM_ERROR", "--input"},
			"a stray rejection":  {`void Promise.reject(new Error("stray")); return 1`, "PROGRAM_ERROR", "stray"},
			"a promise for ever": {`await new Promise(() => {})`, "PROGRAM_ERROR", "never settle"},
			"output not JSON":    {`return () => 1`, "VALIDATION", "JSON"},
			"no model":           {`await agent("Go.")`, "MODEL_UNRESOLVED", "TRESTLE_MODEL"},
			"a broken protocol":  {`fs.writeSync(4, "junk\n")`, "PROGRAM_ERROR", "no message"},
			"too many crashes":   {`process.exit(7)`, "CRASHED", "code 7"},
		} {
			t.Run(name, func(t *testing.T) { c.play(t, job{body: tc.body}).failed(tc.code, tc.says) })
		}
	})
}

func TestProgramLifecycle(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		for body, want := range map[string]string{
			`return 1`: "queued pending running output completed",
			`return`:   "queued pending running completed",
		} {
			p := c.play(t, job{body: body})
			if got := p.lifecycle(); got != want || p.run.GetStartTime() == nil || p.run.GetEndTime() == nil {
				t.Errorf("%s: got %q in %v", body, got, p.run)
			}
		}
	})
}

func TestProgramLog(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		p := c.play(t, job{body: `phase("One"); console.log("a\nb"); console.error("c"); phase("Two", { id: "mine" });
		console.log("x".repeat(9000)); (await import("node:child_process")).execSync("printf child", { stdio: "inherit" })`})
		var got []string
		for _, e := range p.events {
			if line := e.GetProgramOutput(); line != nil && e.GetChannel() == runnerv1.Channel_CHANNEL_LOG {
				got = append(got, fmt.Sprintf("%s %.5s %d", line.GetStream(), line.GetText(), len(line.GetText())))
			} else if e.GetChannel() == runnerv1.Channel_CHANNEL_PHASE {
				got = append(got, e.GetPhase().GetId()+" "+e.GetPhase().GetName())
			}
		}
		if want := []string{"phase-1 One", "stdout a 1", "stdout b 1", "stderr c 1", "mine Two", "stdout xxxxx 8192", "stdout child 5"}; !slices.Equal(got, want) {
			t.Errorf("got %q", got)
		}

		p = c.play(t, job{body: `console.log("line\n".repeat(12_000)); return 1`}).returned("1")
		if lines := p.count("program_output"); lines != 10_000 || p.count("notice") != 1 {
			t.Errorf("%d lines and %d notices", lines, p.count("notice"))
		}
	})
}

func TestProgramCancel(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		for name, tc := range map[string]struct{ body, last string }{
			"it may clean up": {`const open = shell("sleep 600").catch((e) => e.code); console.log("ready");
			console.log(await open, context.signal.aborted, await usage.get().catch(isRunFatal))`, "CANCELLED true true"},
			"a busy one is killed": {`console.log("ready"); for (;;);`, "ready"},
		} {
			t.Run(name, func(t *testing.T) {
				p := c.play(t, job{body: tc.body, cancelAt: "ready"})
				if got := p.lifecycle(); !strings.HasSuffix(got, "running cancelling cancelled") || p.run.GetEndTime() == nil || !strings.HasSuffix(p.log(), tc.last+"\n") {
					t.Errorf("got %q, and the log %q", got, p.log())
				}
			})
		}
	})
}

func TestProgramReadsItsPackageAndVariables(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		c.play(t, job{
			descriptor: `"files": ["data"], "env": {"PLACE": "quay", "NODE_OPTIONS": "--title=tide"},`, files: map[string]string{"data/a.txt": "shipped"},
			body: `return [fs.readFileSync(new URL("data/a.txt", import.meta.url), "utf8"), process.env.PLACE, (await shell("printf $PLACE")).stdout, process.title]`,
		}).returned(`["shipped","quay","quay","tide"]`)
	})
}

func TestProgramAsAModuleBody(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		p := c.play(t, job{source: `import { shell } from "@boardwalk-labs/workflow";
		export const meta = { slug: "SLUG", triggers: [{ kind: "manual" }] };
		console.log((await shell("printf body")).stdout);`})
		if p.lifecycle() != "queued pending running completed" || p.log() != "body\n" {
			t.Errorf("got %q, and the log %q", p.lifecycle(), p.log())
		}
	})
}

func TestProgramIsGivenBackByAWorkerThatStops(t *testing.T) {
	t.Parallel()
	c, stop := own(t, startDev, map[string]string{"TRESTLE_DRAIN_TIMEOUT": "50ms"}), newCheckpoint(t)
	id := c.start(newPkg(t, "", stop.waiter()).Dir)
	receive(t, "the first attempt", stop.Reached)
	must(t, c.Dev.Stop())
	receive(t, "the program's end", stop.Left)
	stop.Open()
	must(t, c.Dev.Start())
	equal(t, "the output", string(c.await(id).Output), "2")
}

func TestProgramWithoutBubblewrapOrNode(t *testing.T) {
	t.Parallel()
	node, err := exec.LookPath("node")
	must(t, err)
	c, dir := alone(t), newPkg(t, "", `export default () => process.cwd() === process.env.HOME`).Dir
	matches(t, c.with("PATH", t.TempDir()).fails("run", dir), `Node\.js`, `--node`)

	c = c.with("PATH", t.TempDir(), "TRESTLE_NODE", node)
	r := c.run(dir)
	equal(t, "the output", string(r.Output), "true")
	equal(t, "the sandbox", c.output(newPkg(t, "", `import fs from "node:fs"; export default () => { try { fs.readdirSync("/") } catch (e) { return e.code } }`).Dir), `"EACCES"`)
	matches(t, c.with("TRESTLE_SANDBOX", "bubblewrap").fails("run", dir), `--sandbox=none`)
	left, err := os.ReadDir(c.Env["TRESTLE_WORK_DIR"])
	must(t, err)
	equal(t, "directories left", len(left), 0)
}
