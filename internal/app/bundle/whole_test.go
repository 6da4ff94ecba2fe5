package bundle_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/sdk"
)

// install does for an unpacked package what a worker does. Without env it has no registry.
func install(t *testing.T, dir string, env ...string) (string, error) {
	t.Helper()
	if _, err := os.Stat(filepath.Join(dir, archive.ModulesPlanFile)); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	result := t.TempDir()
	if env == nil {
		env = []string{"npm_config_offline=true"}
	}
	cmd := exec.CommandContext(t.Context(), "node", "-e", sdk.Installer())
	cmd.Dir, cmd.Env = dir, append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "SETUP_DIR=" + result}, env...)
	output, err := cmd.CombinedOutput()
	return string(output), errors.Join(err, os.Symlink(filepath.Join(result, "node_modules"), filepath.Join(dir, "node_modules")))
}

const readsWord = `require("fs").readFileSync(__dirname + "/word.txt", "utf8")`

func TestDependenciesRunAsInNode(t *testing.T) {
	t.Parallel()
	const callsDep = `import dep from "dep"; export default () => dep`
	for name, c := range map[string]struct {
		files files
		want  string
	}{
		"its own file": {files{"node_modules/dep/index.js": `module.exports = ` + readsWord, "node_modules/dep/word.txt": "tide"}, `"tide"`},
		"its own URL": {files{
			"node_modules/dep/package.json": `{"type":"module","exports":{"module":"./wrong.js","import":"./a b.js"}}`, "node_modules/dep/wrong.js": `export default import.meta.url`,
			"node_modules/dep/a b.js": `export default import.meta.url.split("/").pop()`,
		}, `"a%20b.js"`},
		"module.parent": {files{"node_modules/dep/index.js": `module.exports = Boolean(module.parent)`}, `true`},
		"a computed require": {files{
			"node_modules/dep/index.js": `const name = ["./", "b"].join(""); module.exports = require(name)`, "node_modules/dep/b.js": `module.exports = 2`,
		}, `2`},
		"a hidden require": {files{"node_modules/dep/index.js": `module.exports = eval("require")("./b")`, "node_modules/dep/b.js": `module.exports = 2`}, `2`},
		"a computed import": {files{
			"node_modules/dep/package.json": `{"main":"a.mjs"}`, "node_modules/dep/b.mjs": `export default 3`,
			"node_modules/dep/a.mjs": `const name = "./b.mjs".trim(); export default (await import(/* any */ name)).default`,
		}, `3`},
		"what esbuild cannot compile": {files{"node_modules/dep/index.js": `with (Math) module.exports = abs(-4); if (process.env.NO) require("absent")`}, `4`},
		"a package that is named in a string": {files{
			"package.json": `{"devDependencies":{"dep":"1","driver":"1"}}`, "src/index.ts": `import dep from "dep"; export default () => dep("driver")`,
			"node_modules/dep/index.js": `module.exports = (name) => require(name)`, "node_modules/driver/index.js": `module.exports = 5`,
		}, `5`},
		"a package that is listed and not imported": {files{
			"package.json": `{"dependencies":{"dep":"1","dep-driver":"1"}}`, "src/index.ts": `import dep from "dep"; export default () => dep("driver")`,
			"node_modules/dep/index.js": `module.exports = (name) => require("dep-" + name)`, "node_modules/dep-driver/index.js": `module.exports = 6`,
		}, `6`},
		"a package that a bundled one names": {files{
			"node_modules/dep/package.json": `{"dependencies":{"loader":"1","driver":"1"}}`, "node_modules/dep/index.js": `module.exports = require("loader")("driver")`,
			"node_modules/loader/index.js": `module.exports = (name) => require(name)`, "node_modules/driver/index.js": `module.exports = 5`,
		}, `5`},
		"a style sheet for browsers": {files{"node_modules/dep/index.js": `if (globalThis.window) require("./a.css"); module.exports = 1`, "node_modules/dep/a.css": ""}, `1`},
		"errors that are named after their classes": {files{
			"node_modules/dep/package.json": `{"type":"module"}`,
			"node_modules/dep/index.js":     `class Ebb extends Error { static of() { return new Ebb() } constructor() { super(); this.name = this.constructor.name } } export default Ebb.of().name`,
		}, `"Ebb"`},
		"createRequire in the workflow": {files{
			"package.json": `{"dependencies":{"dep":"1"}}`, "node_modules/dep/index.js": `module.exports = 7`,
			"src/index.ts": `import { createRequire } from "module"; const require = createRequire(import.meta.url); export default () => require("dep")`,
		}, `7`},
		"an import in a file that ships": {files{
			"package.json": `{"dependencies":{"dep":"1"}}`, "node_modules/dep/index.js": `module.exports = 8`,
			"workflow.jsonc": descriptorWith(`"files":["thread.cjs"]`), "thread.cjs": `require("worker_threads").parentPort.postMessage(require("dep"))`,
			"src/index.ts": `import { Worker } from "worker_threads"; import { once } from "events";
				export default () => once(new Worker(new URL("thread.cjs", import.meta.url), { execArgv: [] }), "message")`,
		}, `[8]`},
		"one copy of what both sides import": {files{
			"src/index.ts":                  `import dep from "dep"; import { Shared } from "shared"; import other from "other"; export default () => [dep, other].map((x) => x instanceof Shared)`,
			"node_modules/dep/package.json": `{"peerDependencies":{"shared":"1"}}`,
			"node_modules/dep/index.js":     `module.exports = __dirname && new (require("shared").Shared)()`,
			"node_modules/other/index.js":   `module.exports = new (require("shared").Shared)()`,
			"node_modules/shared/index.js":  `Object.assign(module.exports, { Shared: class {} })`,
		}, `[true,true]`},
		"two versions": {files{
			"src/index.ts":                                 `import a from "dep"; import b from "other"; import c from "whole"; export default () => [a, b, c]`,
			"node_modules/dep/index.js":                    `module.exports = ` + readsWord,
			"node_modules/dep/word.txt":                    "one",
			"node_modules/other/index.js":                  `module.exports = require("dep")`,
			"node_modules/other/node_modules/dep/index.js": `module.exports = ` + readsWord,
			"node_modules/other/node_modules/dep/word.txt": "two",
			"node_modules/whole/index.js":                  `module.exports = __dirname && require("dep")`,
			"node_modules/whole/node_modules/dep/index.js": `module.exports = "three"`,
		}, `["one","two","three"]`},
		"pnpm's links": {files{
			"node_modules/dep": "-> .pnpm/dep@1/node_modules/dep", "node_modules/.pnpm/dep@1/node_modules/inner": "-> ../../inner@1/node_modules/inner",
			"node_modules/.pnpm/dep@1/node_modules/dep/package.json": `{"dependencies":{"inner":"1"}}`,
			"node_modules/.pnpm/dep@1/node_modules/dep/index.js":     `module.exports = require("inner".trim())`,
			"node_modules/.pnpm/inner@1/node_modules/inner/index.js": `module.exports = 9`,
		}, `9`},
		"a workspace, and a hoisted package": {files{
			"../node_modules/dep": "-> ../lib", "../lib/package.json": `{"name":"dep","dependencies":{"inner":"1"}}`, "../lib/word.txt": "tide",
			"../lib/index.js": `module.exports = ` + readsWord + ` + require("inner")`, "../node_modules/inner/index.js": `module.exports = "s"`,
		}, `"tides"`},
		"ES modules in their turn": {files{
			"src/index.ts": `import "./first"; import dep, { count, add } from "dep"; import * as all from "dep"; export default () => [dep, add(), count, all.count]`,
			"src/first.ts": `globalThis.word = "set"`, "node_modules/dep/package.json": `{"main":"a.mjs"}`,
			"node_modules/dep/a.mjs": `export default import.meta.url && globalThis.word; export let count = 0; export const add = () => ++count`,
		}, `["set",1,1,1]`},
		"ES modules below a cycle that loads on demand": {files{
			"src/index.ts": `export default async () => (await import("./a")).a()`,
			"src/a.ts":     `import dep from "dep"; import { b } from "./b"; export const a = () => dep + b`, "src/b.ts": `import "./a"; export const b = Date.now() && 1`,
			"node_modules/dep/package.json": `{"type":"module"}`, "node_modules/dep/index.js": `export default import.meta.url && 9`,
		}, `10`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if c.files["src/index.ts"] == "" {
				c.files["src/index.ts"] = callsDep
			}
			dir := project(t, c.files)
			first, err := bundle.Build(dir, options)
			if err != nil {
				t.Fatal(err)
			}
			if got := run(t, first); got != c.want || len(first.Warnings) > 0 {
				t.Errorf("got %s, want %s; warnings: %q", got, c.want, first.Warnings)
			}
			if again, err := bundle.Build(dir, options); err != nil || again.Digest != first.Digest || build(t, c.files).Digest != first.Digest {
				t.Errorf("a rebuild, or a build elsewhere, gave other bytes (%v)", err)
			}
		})
	}
}

func TestHarmlessDependenciesStayInTheBundle(t *testing.T) {
	t.Parallel()
	result := build(t, files{
		"package.json":                  `{"dependencies":{"cjs":"1","esm":"1","unused":"1"}}`,
		"src/index.ts":                  `import cjs from "cjs"; import { used } from "esm"; export default () => [cjs, used, "unused"]`,
		"node_modules/cjs/package.json": `{"scripts":{"postinstall":"echo thanks"}}`,
		"node_modules/cjs/index.js":     `try { require("optional") } catch {} module.exports = [typeof require, require.main === module]`,
		"node_modules/esm/package.json": `{"type":"module"}`,
		"node_modules/esm/index.js":     `export const used = 1, dropped = () => import.meta.url`,
		"node_modules/unused/index.js":  `module.exports = __dirname`,
	})
	manifest, err := os.ReadFile(filepath.Join(unpack(t, result), archive.ManifestFile))
	if err != nil || !bytes.HasPrefix(manifest, []byte(`{"format":1,`)) {
		t.Errorf("manifest: %s (%v)", manifest, err)
	}
}

func TestARebuildFollowsChanges(t *testing.T) {
	t.Parallel()
	dir := project(t, files{"node_modules/dep/index.js": `module.exports = ` + readsWord, "node_modules/dep/word.txt": "ebb"})
	for _, c := range []struct {
		change files
		want   string
	}{
		{files{"src/index.ts": `import dep from "dep"; export default () => dep`}, `"ebb"`},
		{files{"node_modules/dep/word.txt": "flood"}, `"flood"`},
		{files{"src/index.ts": `export default () => 1`}, `1`},
	} {
		put(t, dir, c.change)
		result, err := bundle.Build(dir, options)
		if err != nil {
			t.Fatal(err)
		}
		if got := run(t, result); got != c.want {
			t.Errorf("after %q: got %s, want %s", c.change, got, c.want)
		}
		if c.want == `1` && result.Digest != build(t, files{"src/index.ts": c.change["src/index.ts"]}).Digest {
			t.Error("a dependency that is no longer imported still ships")
		}
	}
}

func TestSchemasAreReadWithWholeDependencies(t *testing.T) {
	t.Parallel()
	result := build(t, files{
		"src/index.ts":              `import dep from "dep"; export const inputSchema = { type: "object", title: dep }; export default () => 1`,
		"node_modules/dep/index.js": `module.exports = ` + readsWord, "node_modules/dep/word.txt": "tide",
	})
	if schema := result.Signature.Input.Schema; !bytes.Contains(schema, []byte(`"tide"`)) {
		t.Errorf("schema: %s", schema)
	}
}

func TestWarnsOfWhatCanOnlyBeBundled(t *testing.T) {
	t.Parallel()
	result := build(t, files{
		"src/index.ts":       `import a from "typed"; import b from "uses-sdk"; export default () => [typeof a, b()]`,
		"node_modules/typed": "-> ../../lib", "../lib/package.json": `{"name":"typed","main":"a.ts"}`, "../lib/a.ts": `export default __dirname as string`,
		"node_modules/uses-sdk/index.js": `module.exports = __dirname && require("@trestle/sdk").agent`,
	})
	warnings := strings.Join(result.Warnings, "\n")
	if got := run(t, result); got != `["string","platform"]` || !strings.Contains(warnings, "TypeScript") || !strings.Contains(warnings, "it imports @trestle/sdk") {
		t.Errorf("got %s; warnings: %s", got, warnings)
	}
}

func TestNoCredentialShips(t *testing.T) {
	t.Parallel()
	result := build(t, files{
		"src/index.ts": `import dep from "dep"; export default () => dep`, ".npmrc": "//127.0.0.1/:_authToken=hunter2",
		"node_modules/dep": "-> ../../lib", "../lib/index.js": `module.exports = __dirname`,
		"../lib/package.json": `{"name":"dep","files":["*.js",".*"],"dependencies":{"inner":"git+https://me:hunter2@127.0.0.1/inner.git"}}`,
		"../lib/.env.local":   "KEY=hunter2", "../lib/notes.txt": "hunter2",
		"../lib/node_modules/inner/package.json": `{"_resolved":"https://127.0.0.1/inner.tgz?token=hunter2"}`,
		"../lib/node_modules/inner/.npmrc":       "_auth=hunter2",
	})
	dir := unpack(t, result)
	if output, err := install(t, dir); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	found, _ := exec.CommandContext(t.Context(), "grep", "-RlE", `hunter2|127\.0\.0\.1`, dir).Output()
	if got := strings.ReplaceAll(string(found), dir+"/node_modules/", ""); len(strings.Fields(got)) != 2 || strings.Count(got, "package.json") != 2 {
		t.Errorf("the files that name the host are %q", got)
	}
	if leaks, _ := exec.CommandContext(t.Context(), "grep", "-Rl", "hunter2", dir).Output(); len(leaks) > 0 {
		t.Errorf("the password is in %s", leaks)
	}
}

func TestWhatGitIgnoresOfAWorkspaceStaysBehind(t *testing.T) {
	t.Parallel()
	dir := project(t, files{
		"src/index.ts": `import dep from "dep"; export default () => dep`, "node_modules/dep": "-> ../../lib", "../.gitignore": "dist\nkeys/\n*.pem",
		"../lib/package.json": `{"name":"dep","exports":"./dist/a.js"}`, "../lib/dist/a.js": `module.exports = require("fs").readdirSync(__dirname + "/..")`,
		"../lib/words.txt": "", "../lib/keys/a": "", "../lib/b.pem": "",
	})
	if output, err := exec.CommandContext(t.Context(), "git", "init", filepath.Dir(dir)).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	result, err := bundle.Build(dir, options)
	if err != nil {
		t.Fatal(err)
	}
	if got := run(t, result); got != `["dist","package.json","words.txt"]` {
		t.Errorf("shipped %s", got)
	}
}

func TestPrivateFilesOfOwnPackagesStayBehind(t *testing.T) {
	t.Parallel()
	own := files{
		"package.json": `{"name":"dep","main":"dist/a.js"}`, "words.txt": "", "dist/b.js": "",
		"dist/a.js":  `module.exports = require("fs").readdirSync(__dirname + "/..", { recursive: true }).sort()`,
		".env.local": "", ".config/token": "", "key.pem": "", "dist/key.pem": "", "notes/a": "", "dist/local.json": "",
	}
	const pnpm = ".pnpm/dep@file+..+lib_peer@1/node_modules/dep"
	for name, c := range map[string]struct {
		copy  string
		files files
	}{
		"a link":      {"../lib", files{"node_modules/dep": "-> ../../lib"}},
		"npm's copy":  {"node_modules/dep", files{"package.json": `{"dependencies":{"dep":"file:../lib"}}`}},
		"pnpm's copy": {"node_modules/" + pnpm, files{"node_modules/dep": "-> " + pnpm}},
	} {
		for file, text := range own {
			c.files["../lib/"+file], c.files[c.copy+"/"+file] = text, text
		}
		c.files["../lib/.gitignore"], c.files["../lib/.npmignore"], c.files["../lib/dist/.npmignore"] = "\ufeff*.pem\r\ndist/\r\n", "/notes", "local.json"
		c.files["src/index.ts"] = `import dep from "dep"; export default () => dep`
		if got := run(t, build(t, c.files)); got != `["dist","dist/a.js","dist/b.js","package.json","words.txt"]` {
			t.Errorf("%s: shipped %s", name, got)
		}
	}
}

func TestEachVersionOfABinaryHasItsLibraryBesideIt(t *testing.T) {
	t.Parallel()
	all := files{"src/index.ts": `import a from "a"; import b from "b"; export default () => [a, b]`}
	for name, at := range map[string]string{"a": "node_modules/", "b": "node_modules/b/node_modules/"} {
		all["node_modules/"+name+"/package.json"] = `{"dependencies":{"@x/addon":"*"}}`
		all["node_modules/"+name+"/index.js"] = `module.exports = __dirname && require("@x/addon")`
		all[at+"@x/addon/package.json"] = `{"name":"@x/addon","version":"1.0.0","os":["linux","darwin"],"dependencies":{"@x/lib":"*"}}`
		all[at+"@x/addon/index.js"] = `module.exports = require("fs").readFileSync(__dirname + "/../lib/word.txt", "utf8")`
		all[at+"@x/lib/word.txt"] = name
	}
	all["package-lock.json"] = `{"packages":{"node_modules/@x/addon":{"version":"1.0.0","resolved":"file:addon.tgz"}}}`
	if got := run(t, build(t, all)); got != `["a","b"]` {
		t.Errorf("got %s", got)
	}
}

func TestWarnsOfWhatARunWouldMiss(t *testing.T) {
	t.Parallel()
	result := build(t, files{
		"workflow.jsonc": descriptorWith(`"files":["data"]`), "data/a.txt": "", "w.mjs": "", "src/near.txt": "", "more/b.txt": "",
		"node_modules/dep/package.json": `{"peerDependencies":{"host":"1","extra":"1"},"peerDependenciesMeta":{"extra":{"optional":true}}}`,
		"node_modules/dep/index.js":     `module.exports = require("host")`,
		"src/index.ts": `import dep from "dep"; import { join } from "path"; export default () => [dep,
			new URL("./w.mjs", import.meta.url), new URL("data/a.txt", import.meta.url), new URL("out.txt", import.meta.url), __dirname + "/data",
			// new URL("./w.mjs", import.meta.url)
			new URL("./near.txt", import.meta.url), join(__dirname, "more", "b.txt")]`,
	})
	want := []string{
		"dep needs host as a peer, which is not installed", `src/index.ts:2: w.mjs does not ship; add it to "files"`,
		`It also must be named "src/near.txt"`, "src/index.ts:4: more/b.txt does not ship",
	}
	if len(result.Warnings) != len(want) {
		t.Fatalf("warnings: %q", result.Warnings)
	}
	for i, warning := range result.Warnings {
		if !strings.Contains(warning, want[i]) {
			t.Errorf(" got %s\nwant %s", warning, want[i])
		}
	}
}
