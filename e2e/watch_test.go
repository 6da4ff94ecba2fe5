package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// watching is a command with --watch, whose stderr is read in order.
type watching struct {
	*process
	read int
}

func (w *watching) says(pattern string) {
	w.t.Helper()
	defer func() {
		if w.t.Failed() {
			w.t.Log(w.stderr.String())
		}
	}()
	eventually(w.t, "it says "+pattern, func() bool {
		found := regexp.MustCompile(pattern).FindStringIndex(w.stderr.String()[w.read:])
		if found != nil {
			w.read += found[1]
		}
		return found != nil
	})
}

func (w *watching) interrupt() outcome {
	must(w.t, w.Process.Signal(os.Interrupt))
	return w.wait()
}

// save writes a draft and renames it, as many editors do.
func save(t *testing.T, dir, name, text string) {
	file := filepath.Join(dir, name)
	must(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file+"~", []byte(text), 0o644), os.Rename(file+"~", file)))
}

func TestRunWatchRunsAgainOnEachSave(t *testing.T) {
	t.Parallel()
	root := writeFiles(t, "shared/word.ts", "export const word = ;",
		"flow/workflow.jsonc", `{"slug": "watched", "triggers": [{"kind": "manual"}], "permissions": {"secrets": [{"name": "TOKEN"}]}}`,
		"flow/src/index.ts", `import { word } from "../../shared/word"; export default () => { console.log("says", word); };`)
	dir := filepath.Join(root, "flow")
	c := alone(t)
	w := &watching{process: c.spawn("", "run", dir, "--watch")}
	w.says(`shared/word\.ts:1:21: Unexpected`)
	save(t, root, "shared/word.ts", `export const word = "one";`)
	w.says(`says one`)

	// A run that never ends gives way, though not to a broken build.
	save(t, dir, "src/index.ts", `export default () => { console.log("says two"); for (;;); };`)
	w.says(`says two`)
	save(t, dir, "src/index.ts", `import { secrets } from "@trestle/sdk"; import word from "dependency"; import { more } from "./new/deep/more";
		export default async () => { console.log("says", word, more, (await secrets.get("TOKEN").catch(() => "")).length); };`)
	w.says(`npm install dependency`)
	equal(t, "the runs under way", strings.TrimSpace(c.ok("runs", "--status", "running", "--count")), "1")
	save(t, dir, "src/new/deep/more.ts", `export const more = "more";`)
	save(t, dir, "node_modules/dependency/index.js", `module.exports = "three";`)
	w.says(`(?is)cancelled.*says three more 0`)
	save(t, dir, "node_modules/dependency/index.js", `module.exports = "four";`)
	save(t, dir, "node_modules/.package-lock.json", `{}`)
	w.says(`says four more 0`)
	save(t, dir, ".env", "TOKEN=12345678")
	w.says(`(?s)says four more 8.*Waiting for a change`)
	equal(t, "the exit code", w.interrupt().Code, 130)
}

func TestRunWatchStopsARunThatRestartsItself(t *testing.T) {
	t.Parallel()
	flow := newPkg(t, `"files": ["data"]`, `import fs from "node:fs";
		export default ({ dir }) => { fs.writeFileSync(dir + "/data/count", String(Math.random())); };`, "data/count", "0")
	w := &watching{process: alone(t).with("TRESTLE_SANDBOX", "none").spawn("", "run", flow.Dir, "--watch", "--input", `{"dir": "`+flow.Dir+`"}`)}
	w.says(`Not running again: data/count changed`)
	w.interrupt()
}

func TestDevWatchDeploysEachPackageOnEachSave(t *testing.T) {
	t.Parallel()
	const program = `import { secrets } from "@trestle/sdk"; export default async () => (await secrets.get("TOKEN")).length`
	good := newPkg(t, `"permissions": {"secrets": [{"name": "TOKEN"}]}`, program, ".env", "TOKEN=12345678")
	broken, c := newPkg(t, "", "\nexport default (;"), alone(t)
	w := &watching{process: c.spawn("", "dev", "--listen", "127.0.0.1:0", "--watch", good.Dir, broken.Dir)}
	w.says(`src/index\.ts:2:17: Unexpected`)
	w.read = 0
	w.says(`Deployed ` + good.Slug + `, version 1`)
	equal(t, "the output", c.output(good.Slug), "8")
	save(t, broken.Dir, "src/index.ts", `export default () => "mended";`)
	w.says(`Deployed ` + broken.Slug + `, version 1`)
	equal(t, "the output", c.output(broken.Slug), `"mended"`)
	save(t, good.Dir, ".env", "TOKEN=1234567890")
	save(t, good.Dir, "src/index.ts", program+" + 100")
	w.says(`Deployed ` + good.Slug + `, version 2`)
	equal(t, "the output", c.output(good.Slug), "110")

	// A copy with the same slug and code has its own .env or none, and lends that to nobody else.
	twin := t.TempDir()
	must(t, os.CopyFS(twin, os.DirFS(good.Dir)))
	save(t, twin, ".env", "TOKEN=123456789012")
	other := &watching{process: c.spawn("", "run", twin, "--watch")}
	other.says(`Waiting for a change`)
	equal(t, "the output of the slug", c.output(good.Slug), "110")
	must(t, os.Remove(filepath.Join(twin, ".env")))
	other.says(`(?s)TOKEN has no value.*\.env`)
	matches(t, c.try("run", twin).Stderr, `TOKEN has no value`)
	equal(t, "the copy's output", other.interrupt().Stdout, "112\n")
	equal(t, "the exit code", w.interrupt().Code, 0)
}
