package e2e

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAFailedRunShowsWhatCausedItsError(t *testing.T) {
	t.Parallel()
	flow := newPkg(t, "", `export default () => { throw new Error("fetch failed", { cause: new AggregateError([new Error("connection refused")]) }); }`)
	matches(t, alone(t).fails("run", flow.Dir), "PROGRAM_ERROR: fetch failed", "Caused by: Error: connection refused")
}

func TestRecordLosesNeitherAScriptNorARun(t *testing.T) {
	t.Parallel()
	c, script := alone(t), filepath.Join(t.TempDir(), "script.jsonc")
	flow := newPkg(t, "", `import { agent } from "@trestle/sdk"; export default () => agent("hi", { provider: "mistyped" })`)
	matches(t, c.fails("run", flow.Dir, "--record", t.TempDir()), "is not a file")
	equal(t, "runs", c.ok("runs", "--json"), "[]")

	must(t, os.WriteFile(script, []byte("paid for"), 0o644))
	matches(t, c.fails("run", flow.Dir, "--record", script), "MODEL_UNRESOLVED", "was not written")
	kept, err := os.ReadFile(script)
	must(t, err)
	equal(t, "the earlier script", string(kept), "paid for")
}

func TestATokenFileGivesTheTokenHoweverItEnds(t *testing.T) {
	t.Parallel()
	c, file := own(t, startDev, nil), filepath.Join(t.TempDir(), "token")
	flow := newPkg(t, `"permissions": {"secrets": [{"name": "K"}]}`,
		`import { secrets } from "@trestle/sdk"; export default async () => (await secrets.get("K")).length`)
	for _, end := range []string{"\r", "\r\n\r\n", "\n  \n"} {
		must(t, os.WriteFile(file, []byte("hunter2"+end), 0o600))
		c.ok("secrets", "set", "K", "--from-file", file)
		equal(t, "the secret's length", c.output(flow.Dir), "7")
	}
	matches(t, c.try("secrets", "set", "K", "--value", "hunter2 ").Stderr, "white space")
}

func TestAnEmptyInputFileStartsNoRun(t *testing.T) {
	t.Parallel()
	matches(t, alone(t).fails("run", newPkg(t, "", echo).Dir, "--input", "-"), "--input - is empty")
}

func TestACommandThatThisVersionLacksIsRefusedByName(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"models", "setup"} {
		matches(t, alone(t).fails(name, "list", "--all"), name+`" is UNSUPPORTED`)
	}
}
