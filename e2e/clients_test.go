package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/trestle-run/trestle/services/computer/chromium"
)

// Each client is installed as a user would, far from the checkout, and then passes the same scenarios on one server.
func TestInstalledClients(t *testing.T) {
	t.Parallel()
	dist, repo := t.TempDir(), workingTreeRepo(t, "v1.2.3")
	tarball, wheel, _ := strings.Cut(tool(t, "..", nil, "tools/pack-clients.sh", dist, "v1.2.3"), "\n")
	packedNode, gitNode, packedPython, gitPython := t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()
	together(t, map[string]func(*testing.T){
		"npm installs the tarball": func(t *testing.T) { installNodeClient(t, packedNode, filepath.Join(dist, tarball)) },
		"npm installs from git":    func(t *testing.T) { installNodeClient(t, gitNode, "git+file://"+repo+"#v1.2.3") },
		"pip installs the wheel": func(t *testing.T) {
			installPythonClient(t, packedPython, filepath.Join(dist, wheel))
			mypy, err := filepath.Abs("../.tools/python/bin/mypy")
			must(t, err)
			tool(t, packedPython, nil, mypy, "--strict", "--python-executable", "env/bin/python", "typed.py")
		},
		"pip installs from git": func(t *testing.T) {
			installPythonClient(t, gitPython, "git+file://"+repo+"@v1.2.3#subdirectory=sdk/python")
		},
	})

	s := newClientSite(t)
	drivers := []*driver{
		s.drive("node from the tarball", packedNode, "node", "driver.js"),
		s.drive("node from git", gitNode, "node", "driver.js"),
		s.drive("python from the wheel", packedPython, "env/bin/python", "driver.py", "sync"),
		s.drive("async python from git", gitPython, "env/bin/python", "driver.py", "async"),
	}
	for _, scenario := range clientScenarios {
		t.Run(scenario.name, func(t *testing.T) { eachDriver(t, drivers, scenario.play) })
	}
	t.Run("a restart in mid-stream", func(t *testing.T) { restartInMidStream(t, s, drivers) })
	t.Run("in a browser", func(t *testing.T) { runInBrowser(t, s, packedNode) })
}

// together runs subtests at once, and ends the test if one fails. Parallel subtests would wait behind every other test.
func together(t *testing.T, subtests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, subtest := range subtests {
		all.Go(func() { t.Run(name, subtest) })
	}
	all.Wait()
	if t.Failed() {
		t.FailNow()
	}
}

func installNodeClient(t *testing.T, dir, source string) {
	must(t, os.WriteFile(filepath.Join(dir, "package.json"), []byte(`{"type": "module"}`), 0o644))
	tool(t, "testdata/clients", nil, "cp", "driver.js", "types.mts", dir)
	// As variables, they also reach the npm that builds a git dependency.
	quick := []string{"npm_config_prefer_offline=true", "npm_config_audit=false", "npm_config_fund=false", "npm_config_update_notifier=false"}
	tool(t, dir, quick, "npm", "install", source)
	checkNodeTypes(t, dir)
}

func installPythonClient(t *testing.T, dir, source string) {
	tool(t, "testdata/clients", nil, "cp", "driver.py", "typed.py", dir)
	// A pip of the environment's own would take longer to install than the client.
	tool(t, "..", nil, ".tools/python/bin/python", "-m", "venv", "--without-pip", filepath.Join(dir, "env"))
	tool(t, "..", nil, ".tools/python/bin/python", "-m", "pip", "--python", filepath.Join(dir, "env/bin/python"), "install", "--no-compile", source)

	const topLevel = `import importlib.metadata as m; print(*sorted({f.parts[0] for f in m.files("trestle-sdk") if "-info" not in f.parts[0]}))`
	equal(t, "the names that it claims", tool(t, dir, nil, "env/bin/python", "-c", topLevel), "trestle")
}

func checkNodeTypes(t *testing.T, dir string) {
	modules := sdkModules(t)
	tool(t, dir, nil, filepath.Join(modules, ".bin/tsc"), "--strict", "--module", "nodenext", "--target", "es2022", "--lib", "es2022",
		"--typeRoots", filepath.Join(modules, "@types"), "--types", "node", "--skipLibCheck", "types.mts")
	equal(t, "output", tool(t, dir, nil, "node", "types.mjs"), "stubbed object")
}

// runInBrowser bundles a page's script, which fails on any import of Node's, and has Chromium run it.
func runInBrowser(t *testing.T, s *clientSite, dir string) {
	script := fmt.Sprintf(`import { Trestle } from "@trestle/sdk/client";
		const trestle = new Trestle({ url: location.origin, token: %q });
		async function main() {
			const run = await trestle.start(%q, { text: "héllo", bytes: new Uint8Array([1, 2, 255]) });
			for await (const event of trestle.events(run)) if (event.type === "output") return JSON.stringify(event.data.value);
		}
		main().catch(String).then((text) => (globalThis.result = text));`, s.Token, s.echo)
	bundle := api.Build(api.BuildOptions{
		Stdin: &api.StdinOptions{Contents: script, ResolveDir: dir}, Bundle: true, Platform: api.PlatformBrowser,
		MinifyWhitespace: true, MinifyIdentifiers: true, MinifySyntax: true,
	})
	if len(bundle.Errors)+len(bundle.Warnings) > 0 {
		t.Fatalf("esbuild: %v %v", bundle.Errors, bundle.Warnings)
	}
	code := bundle.OutputFiles[0].Contents
	if t.Logf("the bundle has %d bytes", len(code)); len(code) > 250_000 {
		t.Error("the bundle is over 250 kB")
	}
	page := s.newRelay(t)
	page.once("page", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		fmt.Fprintf(w, "<body><script>%s</script>", code)
	})
	v := visit(t, page.URL)
	v.call("Page.navigate", chromium.Args{"url": page.URL + "/page"}, nil)
	equal(t, "the output", decode[string](t, v.until("the run's end", `globalThis.result`)), `{"text":"héllo","bytes":"AQL/"}`)
}

func TestTheRootPackageStandsInForTheSDKs(t *testing.T) {
	t.Parallel()
	read := func(file string) map[string]json.RawMessage {
		text, err := os.ReadFile(file)
		must(t, err)
		return decode[map[string]json.RawMessage](t, strings.ReplaceAll(string(text), "./sdk/typescript/", "./"))
	}
	root, sdk := read("../package.json"), read("../sdk/typescript/package.json")
	for _, field := range []string{"name", "version", "license", "engines", "exports", "dependencies"} {
		equal(t, field, string(root[field]), string(sdk[field]))
	}
	versions := decode[map[string]string](t, string(sdk["devDependencies"]))
	for name, version := range decode[map[string]string](t, string(root["devDependencies"])) {
		equal(t, name, version, versions[name])
	}
}
