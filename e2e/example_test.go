package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

const fixed = `{"passedBefore":false,"passedAfter":true,"cause":"median sorted its numbers as text.","files":["stats.mjs"]}`

func example(t *testing.T, name string) string {
	dir, err := filepath.Abs(filepath.Join("../examples", name))
	must(t, err)
	return dir
}

func TestTheDemoRunsFromItsScript(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		dir := example(t, "fix-the-tests")
		r := c.run(dir, "--script", filepath.Join(dir, "model.script.jsonc"))
		equal(t, "output", string(r.Output), fixed)
		matches(t, r.Stderr, `(?s)== Set up.*The tests fail.*fixer: skill fix-tests.*fixer: edit stats.mjs.*The tests pass`, "scripted replies; no model was called")
	})
}

// The recording must then stand in for the model, with no provider at hand.
func TestTheDemoRunsOnEachWireAndIsRecorded(t *testing.T) {
	t.Parallel()
	for _, wire := range fakemodel.Wires {
		t.Run(string(wire), func(t *testing.T) {
			t.Parallel()
			server := fakemodel.New(t, fakemodel.Steps(
				fakemodel.Call("skill", `{"name":"fix-tests"}`),
				fakemodel.Call("bash", `{"command":"node --test"}`),
				fakemodel.Call("edit", `{"path":"stats.mjs","old_string":".sort()","new_string":".sort((a, b) => a - b)"}`),
				fakemodel.Text(`{"cause":"median sorted its numbers as text.","files":["stats.mjs"]}`)))
			c, script := alone(t), filepath.Join(t.TempDir(), "recorded.jsonc")
			r := c.withPairs(server.Env(wire)).run(example(t, "fix-the-tests"), "--record", script)
			equal(t, "output", string(r.Output), fixed)
			if r.Usage.ModelCalls != 4 || r.Usage.InputTokens != 400 || r.Usage.CostUSD <= 0 || strings.Contains(r.Stderr, "scripted") {
				t.Errorf("usage = %+v, progress:\n%s", r.Usage, r.Stderr)
			}
			requests := server.Requests()
			matches(t, requests[1].Last().ToolResults[0].Text, "Never change a test")
			matches(t, requests[2].Last().ToolResults[0].Text, "not ok .* median of mixed sizes")

			equal(t, "replayed output", c.output("fix-the-tests", "--script", script), fixed)
			equal(t, "model calls", len(server.Requests()), 4)
		})
	}
}

func TestInitMakesAWorkflowThatRunsAndNeverOverwrites(t *testing.T) {
	t.Parallel()
	c, dir := alone(t), filepath.Join(t.TempDir(), "My First Flow")
	c.ok("init", dir)
	matches(t, c.ok("check", dir), "^my-first-flow is valid")
	equal(t, "stdout", c.ok("run", dir, "--input", `{"name": "Ünï"}`), `{"greeting":"Hello, Ünï!"}`)

	must(t, os.WriteFile(filepath.Join(dir, "src/index.ts"), []byte("mine"), 0o644))
	matches(t, c.fails("init", dir, "--template", "fix-the-tests"), "exists already")
	kept, err := os.ReadFile(filepath.Join(dir, "src/index.ts"))
	must(t, err)
	equal(t, "the entry", string(kept), "mine")
	matches(t, c.fails("init", t.TempDir(), "--template", "nope"), "fix-the-tests, hello")
}

func TestCheckRunsThePackagesOwnTsc(t *testing.T) {
	t.Parallel()
	c, modules := alone(t), sdkModules(t)
	for _, template := range []string{"hello", "fix-the-tests", "ship-feature", "support-agent"} {
		dir := t.TempDir()
		c.ok("init", dir, "--template", template)
		must(t, os.Symlink(modules, filepath.Join(dir, "node_modules")))
		matches(t, c.ok("check", dir), "Types: checked")
		if template == "hello" {
			must(t, os.WriteFile(filepath.Join(dir, "src/index.ts"), []byte("import { agent } from \"@trestle/sdk\";\nexport default () => agent(42);\n"), 0o644))
			matches(t, c.fails("check", dir), `src/index.ts\(2,`, "--no-typecheck")
			c.ok("check", dir, "--no-typecheck")
		}
	}
}

// It runs alone: beside other tests, matplotlib's install can outlast their patience.
func TestTheChartExampleInstallsOnce(t *testing.T) {
	c, dir := alone(t), filepath.Join(t.TempDir(), "report")
	c.ok("init", dir, "--template", "chart-report")
	install := exec.CommandContext(t.Context(), "npm", "ci", "--omit=dev", "--prefer-offline", "--no-audit", "--no-fund")
	install.Dir = dir
	if out, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	first := c.run(dir)
	matches(t, first.Stderr, "Running the set-up", "Run completed")
	second := c.run(dir, "--input", `{"sales": {"Tea": 40, "Coffee": 65}}`)
	matches(t, string(second.Output), `"total":105`)
	if strings.Contains(second.Stderr, "Note:") {
		t.Errorf("the second run did more than run:\n%s", second.Stderr)
	}
	listed := decode[[]struct{ ID string }](t, c.ok("artifacts", "list", second.ID, "--json"))
	matches(t, c.ok("artifacts", "get", listed[0].ID, "--out", "-"), `^%PDF-`, `/BaseFont /Helvetica-Bold`, `(?s)/Subtype /Image.{0,60}/Width 1050`)
}
