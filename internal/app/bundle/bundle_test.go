package bundle_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/archive"
)

// files maps paths to text. "-> target" makes a symbolic link, and absent no file.
type files map[string]string

const absent = "(absent)"

var options = bundle.Options{SDKExports: map[string][]string{"@trestle/sdk": {"phase", "agent"}}}

func descriptorWith(fields string) string {
	return `{"slug":"a","triggers":[{"kind":"manual"}],` + fields + `}`
}

func put(t *testing.T, dir string, all files) {
	t.Helper()
	for name, text := range all {
		path := filepath.Join(dir, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, ok := strings.CutPrefix(text, "-> "); ok {
			err = os.Symlink(target, path)
		} else if text != absent {
			err = os.WriteFile(path, []byte(text), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

// project writes a minimal package, with changes.
func project(t *testing.T, changes files) string {
	t.Helper()
	all := files{"workflow.jsonc": descriptorWith(""), "src/index.ts": "export default () => 1"}
	maps.Copy(all, changes)
	dir := filepath.Join(t.TempDir(), "my package")
	put(t, dir, all)
	return dir
}

func build(t *testing.T, changes files) *bundle.Result {
	t.Helper()
	result, err := bundle.Build(project(t, changes), options)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// unpack extracts an archive below a stand-in for the platform's SDK.
func unpack(t *testing.T, result *bundle.Result) string {
	t.Helper()
	parent := t.TempDir()
	put(t, parent, files{
		"node_modules/@trestle/sdk/package.json": `{"type":"module","exports":"./index.js"}`,
		"node_modules/@trestle/sdk/index.js":     `export const agent = () => "platform", phase = () => {}`,
	})
	dir := filepath.Join(parent, "package")
	if err := archive.Extract(bytes.NewReader(result.Archive), dir); err != nil {
		t.Fatal(err)
	}
	return dir
}

// run gives what a package returns on a worker. env is for the install of its whole dependencies.
func run(t *testing.T, result *bundle.Result, env ...string) string {
	t.Helper()
	dir := unpack(t, result)
	if output, err := install(t, dir, env...); err != nil {
		t.Fatalf("install: %v\n%s", err, output)
	}
	const script = `const m = await import(process.argv[1]); if (m.default) console.log(JSON.stringify(await m.default()))`
	out, err := exec.CommandContext(t.Context(), "node", "--input-type=module", "-e", script, filepath.Join(dir, archive.BundleFile)).CombinedOutput()
	if err != nil {
		t.Fatalf("node: %v\n%s", err, out)
	}
	return strings.TrimSpace(string(out))
}

var rich = files{
	"workflow.jsonc": descriptorWith(`"files":["data"]`),
	"src/index.ts": `#!/usr/bin/env node
import { agent, type Options } from "@boardwalk-labs/workflow";
import { createRequire } from "node:module";
import { readFileSync } from "fs";
import old from "old";
import { two } from "./two.js";
const require = createRequire(import.meta.url);
const late: string = await Promise.resolve("late");
export default async () => [agent(), old, two, late, require("node:os").EOL, (await import("@trestle/sdk")).agent(),
  readFileSync(new URL("data/a.txt", import.meta.url), "utf8"), readFileSync(__dirname + "/data/a.txt", "utf8")];`,
	"src/two.ts":                "export const two: number = 2",
	"data/a.txt":                "asset",
	"node_modules/old/index.js": `module.exports = require("path").join("a", require("@trestle/sdk").agent())`,
	"node_modules/@boardwalk-labs/workflow/index.js": `exports.agent = () => "installed copy"`,
	"node_modules/@trestle/sdk/index.js":             `exports.agent = () => "installed copy"`,
}

func TestBundleRunsWithNoInstall(t *testing.T) {
	result := build(t, rich)
	if got, want := run(t, result), `["platform","a/platform",2,"late","\n","platform","asset","asset"]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if len(result.Warnings) > 0 {
		t.Errorf("warnings: %q", result.Warnings)
	}
}

func TestThePreludeGivesWhatCommonJSHas(t *testing.T) {
	for _, value := range []string{`typeof require("node:fs").stat`, `typeof __dirname.at`, `typeof __filename.at`, `typeof eval("req" + "uire")`} {
		if got := run(t, build(t, files{"src/index.ts": "export default () => " + value})); got != `"function"` {
			t.Errorf("%s gave %s", value, got)
		}
	}
}

func TestSameBytesAnywhere(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(project(t, rich), link); err != nil {
		t.Fatal(err)
	}
	other, err := bundle.Build(link, options)
	if err != nil {
		t.Fatal(err)
	}
	if first := build(t, rich); first.Digest != other.Digest || first.Digest != archive.Digest(other.Archive) {
		t.Errorf("digests differ: %s, %s", first.Digest, other.Digest)
	}
}

func TestSourceMapPointsAtTheAuthorsLine(t *testing.T) {
	dir := unpack(t, build(t, files{"src/index.ts": "type A = 1;\n\nexport default 1;\nthrow new Error('here');"}))
	code, _ := os.ReadFile(filepath.Join(dir, archive.BundleFile))
	raw, _ := os.ReadFile(filepath.Join(dir, archive.SourceMapFile))
	var sourceMap struct{ Sources, SourcesContent []string }
	if err := json.Unmarshal(raw, &sourceMap); err != nil || !slices.Equal(sourceMap.Sources, []string{"src/index.ts"}) || sourceMap.SourcesContent != nil {
		t.Errorf("source map: %s", raw)
	}
	if bytes.Contains(code, []byte("sourceMappingURL")) {
		t.Error("the bundle links its source map")
	}
	put(t, dir, files{"linked.mjs": string(code) + "//# sourceMappingURL=" + archive.SourceMapFile})
	out, _ := exec.CommandContext(t.Context(), "node", "--enable-source-maps", filepath.Join(dir, "linked.mjs")).CombinedOutput()
	if !bytes.Contains(out, []byte("src/index.ts:4:7")) {
		t.Errorf("stack trace:\n%s", out)
	}
}

func TestMetaFormRunsAsAModuleBody(t *testing.T) {
	source, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().
		String("export const meta = { slug: 'old', triggers: [{ kind: 'cron', expr: '0 9 * * *' }] } as const;\r\nconsole.log('marée');")
	result := build(t, files{"workflow.jsonc": absent, "src/index.ts": absent, "index.ts": source})
	if got := run(t, result); got != "marée" || result.Descriptor.Slug != "old" {
		t.Errorf("printed %q as %q", got, result.Descriptor.Slug)
	}
	if got := build(t, files{"src/index.ts": "export const meta = f(); export default 1"}).Descriptor.Slug; got != "a" {
		t.Errorf("the descriptor file must win, but the slug is %q", got)
	}
}

func TestWhatShips(t *testing.T) {
	result := build(t, files{
		"workflow.jsonc": descriptorWith(`"entry":"app/main.ts","files":["**/*.csv","pages/[id].htm?","linked"]`),
		"app/main.ts":    `import "../.gen/a"; import "../../shared"; import n from "./n.json"; export default () => n`,
		"app/n.json":     "1", ".gen/a.ts": "f()", "../shared.ts": "g()", "app/unused.ts": "",
		"ReadMe.md": "", "AGENTS.md": "", "notes.md": "", ".env": "", "unrelated": "-> ..",
		"a.csv": "", "d/e/b.csv": "", "d/.hidden/c.csv": "", "node_modules/x/d.csv": "", "pages/[id].html": "", "pages/i.html": "",
		"linked": "-> d/e", "skills/tide/SKILL.md": "Tides.", "skills/tide/ref/a.md": "", "skills/tide/.DS_Store": "", "skills/stray/a.md": "",
	})
	want := []string{"AGENTS.md", "ReadMe.md", "a.csv", "app/main.ts", "app/n.json", "d/e/b.csv", "linked/b.csv", "pages/[id].html",
		"skills/stray/a.md", "skills/tide/SKILL.md", "skills/tide/ref/a.md", "workflow.jsonc"}
	contents, err := archive.Inspect(bytes.NewReader(result.Archive))
	if err != nil || !slices.Equal(result.Files, want) || !slices.Equal(contents.Files, want) || contents.Entry != "app/main.ts" {
		t.Errorf("shipped %q (%v)", result.Files, err)
	}
	if len(result.Skills) != 1 || result.Skills[0].Description != "Tides." || len(result.Warnings) != 1 || !strings.Contains(result.Warnings[0], "skills/stray") {
		t.Errorf("skills %+v, warnings %q", result.Skills, result.Warnings)
	}
}

func TestRefusals(t *testing.T) {
	entry := func(source string) files { return files{"src/index.ts": source} }
	shipping := func(pattern string, more files) files {
		more["workflow.jsonc"] = descriptorWith(`"files":["` + pattern + `"]`)
		return more
	}
	for _, c := range []struct {
		files files
		want  string
	}{
		{files{"workflow.json": "{}"}, "VALIDATION the package has both"},
		{files{"workflow.jsonc": absent}, "has no workflow.jsonc"},
		{files{"workflow.jsonc": `{"slug":"a"}`}, "VALIDATION workflow.jsonc:1:1: triggers: is required"},
		{files{"workflow.jsonc": descriptorWith(`"entry":"x.ts"`)}, "the entry x.ts does not exist"},
		{entry(absent), "has no entry"},
		{files{"src/index.ts": absent, "main.py": ""}, "UNSUPPORTED main.py: Python"},
		{entry("export function run() {}"), "src/index.ts has no default export"},
		{entry("console.log(1)"), "src/index.ts has no default export"},
		{entry("\r\nconst é = ;\r\n"), "VALIDATION src/index.ts:2:11: Unexpected \";\"\n    const é = ;\n              ^"},
		{entry(`import a from "@a/b/c"; export default a`), "src/index.ts:1:15: Could not resolve \"@a/b/c\"; run `npm install` in the package, or `npm install @a/b`"},
		{entry(`import { agen } from "@trestle/sdk"; export default agen`), `src/index.ts:1:10: "@trestle/sdk" has no export "agen" in this version of Trestle; did you mean to import "agent"`},
		{entry(`import "@trestle/sdk/nope"`), `supplies no "@trestle/sdk/nope"`},
		{entry(`import "@trestle/sdk/client"`), `is for applications, and a workflow cannot import it; to start another workflow, use workflows.call`},
		{files{"src/index.ts": `export default require("./a.node")`, "src/a.node": ""}, "a.node is compiled for one kind of machine; move its sources"},
		{files{"skills/flat.md": "x"}, "move it to skills/flat/SKILL.md"},
		{files{"skills/a/SKILL.md": "---\nname: a"}, "skills/a/SKILL.md: the front matter is not closed"},
		{shipping("*.csv", files{}), `workflow.jsonc: files[0]: "*.csv" matches no file`},
		{shipping(".env", files{".env": "x"}), "never ship"},
		{shipping("d", files{"d/key": "-> ../.env", ".env": "x"}), "d/key is a symbolic link to .env"},
		{shipping("d/*.txt", files{"d": "-> ../out", "../out/a.txt": ""}), "d is a symbolic link that leaves the package"},
		{shipping("d", files{"d/a": "-> ../e", "e/b": "-> ../d"}), "d/a/b is a symbolic link to a directory that contains it"},
		{files{"README.md": "-> gone"}, "README.md is a symbolic link to nothing"},
		{files{"skills/a": "-> ../../out", "../out/SKILL.md": "x"}, "skills/a is a symbolic link that leaves"},
		{files{"src/index.ts": "-> ../../out.ts", "../out.ts": "export default 1"}, "src/index.ts is a symbolic link that leaves"},
		{files{"src/index.ts": `export { default } from "./a.js"`, "src/a.ts": "-> ../../out.ts", "../out.ts": "export default 1"}, "src/a.ts is a symbolic link that leaves"},
	} {
		_, err := bundle.Build(project(t, c.files), options)
		if f, _ := errors.AsType[*fault.Error](err); f == nil || !strings.Contains(f.Code+" "+f.Error(), c.want) {
			t.Errorf("%q\n got: %v\nwant: %s", c.files, err, c.want)
		}
	}
}

func TestOversizedFileIsNamed(t *testing.T) {
	dir := project(t, files{"workflow.jsonc": descriptorWith(`"files":["big"]`), "big": ""})
	if err := os.Truncate(filepath.Join(dir, "big"), archive.MaxBytes); err != nil {
		t.Fatal(err)
	}
	if _, err := bundle.Build(dir, options); err == nil || !strings.Contains(err.Error(), `100 MiB at "big"`) {
		t.Errorf("got %v", err)
	}
}
