package bundle_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/workflow/archive"
)

// Each copy of this takes the names that the other has.
const declarations = `
const early = hoisted.name, quarter = (8) / 2 / / \{/.source.length;
class User { static table = this.name; static find() { return User } }
class AbortSignal extends class { m() {} } {}
class Named { static name() { return Named } }
function hoisted() {}
async function* many() {}
const arrow = async (a) => a ? 1 : 2, plain = function () {}, bound = function () {}.bind(null), anon = class {}, sha256 = () => ` + "`${quarter}}`" + `;
const expression = function hoisted() { return hoisted }, other = class User { m() { return User } };
function inner(kind, arrow = () => {}) { switch (kind) { case 1: function many() {} return [many.name, arrow.name] } }
const sent = () => { class User { m() { return User } } function hoisted() {} const arrow = () => {}, kept = () => {}; return [User.name, hoisted.name, arrow.name, kept.name] };
const all = [early, User.table, typeof Named.name, inner(1), (0, eval)("(" + sent + ")()"),
	[User, AbortSignal, hoisted, many, arrow, plain, bound, anon, sha256, expression, other].map((f) => f.name)];
`

func TestNamesAreAsInNode(t *testing.T) {
	t.Parallel()
	dir := project(t, files{
		"src/index.ts": absent, "a.mjs": declarations + "export default all", "b.mjs": declarations + "export default all",
		"lazy.mjs": declarations + "export default all", "node_modules/dep/index.js": declarations + "module.exports = all",
		"index.mjs": `#!/usr/bin/env node
			import a from "./a.mjs"; import b from "./b.mjs"; import dep from "dep";
			export default async () => [a, b, dep, (await import("./lazy.mjs")).default, AbortSignal.name]`,
	})
	want, err := exec.CommandContext(t.Context(), "node", "-e", `import(process.argv[1]).then(async (m) => console.log(JSON.stringify(await m.default())))`, filepath.Join(dir, "index.mjs")).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, want)
	}
	result, err := bundle.Build(dir, options)
	if err != nil {
		t.Fatal(err)
	}
	if got := run(t, result); got != strings.TrimSpace(string(want)) {
		t.Errorf(" got %s\nwant %s", got, want)
	}
}

func TestNamesOfLoweredClasses(t *testing.T) {
	t.Parallel()
	result := build(t, files{"src/index.ts": `const mark = (..._: unknown[]) => {};
		class User { @mark static find() { return User } } export default () => User.name`})
	if got := run(t, result); got != `"User"` {
		t.Errorf("got %s", got)
	}
}

func TestARestoredNameKeepsItsPlaceInTheSource(t *testing.T) {
	t.Parallel()
	dir := unpack(t, build(t, files{
		"src/a.ts":       `export const failure = () => Date.now(); failure()`,
		"src/index.ts":   "import './a';\nconst failure = () => [new Error().stack, String(1), String(2)][0];\nconsole.log(failure())",
		"workflow.jsonc": descriptorWith(`"entry":"src/main.ts"`), "src/main.ts": `import "./index"; export default () => 1`,
	}))
	code, err := os.ReadFile(filepath.Join(dir, archive.BundleFile))
	if err != nil {
		t.Fatal(err)
	}
	put(t, dir, files{"mapped.mjs": string(code) + "//# sourceMappingURL=" + archive.SourceMapFile})
	out, _ := exec.CommandContext(t.Context(), "node", "--enable-source-maps", filepath.Join(dir, "mapped.mjs")).CombinedOutput()
	if !strings.Contains(string(out), "src/index.ts:2:24") {
		t.Errorf("stack: %s", out)
	}
}
