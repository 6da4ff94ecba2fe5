package bundle_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/workflow/archive"
)

// registry serves version 1.0.0 of each package, and returns the setting that names it, and each package's checksum.
func registry(t *testing.T, packages map[string]files) (setting string, integrity map[string]string) {
	t.Helper()
	mux, integrity := http.NewServeMux(), map[string]string{}
	for name, contents := range packages {
		var tarball bytes.Buffer
		zw := gzip.NewWriter(&tarball)
		tw := tar.NewWriter(zw)
		for file, text := range contents {
			_ = tw.WriteHeader(&tar.Header{Name: "package/" + file, Size: int64(len(text)), Mode: 0o644})
			_, _ = tw.Write([]byte(text))
		}
		if err := errors.Join(tw.Close(), zw.Close()); err != nil {
			t.Fatal(err)
		}
		sum := sha512.Sum512(tarball.Bytes())
		integrity[name] = "sha512-" + base64.StdEncoding.EncodeToString(sum[:])
		mux.HandleFunc("/"+name, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{"name":%q,"versions":{"1.0.0":{"name":%[1]q,"version":"1.0.0","dist":{"tarball":"http://%s/%[1]s/-/a.tgz"}}}}`, name, r.Host)
		})
		mux.HandleFunc("/"+name+"/-/a.tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tarball.Bytes()) })
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return "npm_config_registry=" + server.URL, integrity
}

var platforms = []string{"darwin-arm64", "darwin-x64", "linux-arm64", "linux-x64", "win32-x64"}

func platformPackage(platform, says string) files {
	system, cpu, _ := strings.Cut(platform, "-")
	return files{
		"package.json": fmt.Sprintf(`{"name":"fast-%s","version":"1.0.0","os":[%q],"cpu":[%q]}`, platform, system, cpu),
		"index.js":     fmt.Sprintf(`module.exports = %q`, says),
	}
}

// each joins a template's text for every platform.
func each(template string, integrity map[string]string) (text string) {
	for _, platform := range platforms {
		system, cpu, _ := strings.Cut(platform, "-")
		text += strings.NewReplacer("NAME", "fast-"+platform, "OS", system, "CPU", cpu, "SUM", integrity["fast-"+platform]).Replace(template)
	}
	return text
}

// onAMac is a workflow as it is installed there, with changes.
func onAMac(changes files) files {
	all := files{
		"src/index.ts":                   `import fast from "fast"; export default () => fast`,
		"node_modules/fast/package.json": `{"name":"fast","version":"1.0.0","optionalDependencies":{` + strings.Trim(each(`"NAME":"1.0.0",`, nil), ",") + `}}`,
		"node_modules/fast/index.js":     `module.exports = require("fast-" + process.platform + "-" + process.arch)`,
	}
	for name, text := range platformPackage("darwin-arm64", "the author's") {
		all["node_modules/fast-darwin-arm64/"+name] = text
	}
	maps.Copy(all, changes)
	return all
}

func npmLock(integrity map[string]string) string {
	return `{"lockfileVersion":3,"packages":{"":{},` + each(`"node_modules/NAME":{"version":"1.0.0","integrity":"SUM","os":["OS"],"cpu":["CPU"],
		"resolved":"https://registry.npmjs.org/NAME/-/NAME-1.0.0.tgz"},`, integrity) +
		`"node_modules/fast":{"version":"1.0.0","optionalDependencies":{` + strings.Trim(each(`"NAME":"1.0.0",`, nil), ",") + `}}}}`
}

func planOf(t *testing.T, result *bundle.Result) string {
	t.Helper()
	plan, err := os.ReadFile(filepath.Join(unpack(t, result), archive.ModulesPlanFile))
	if err != nil {
		t.Fatal(err)
	}
	return string(plan)
}

func TestNativeCodeIsTheWorkersOwn(t *testing.T) {
	t.Parallel()
	published := map[string]files{}
	for _, platform := range platforms {
		published["fast-"+platform] = platformPackage(platform, "the worker's")
	}
	setting, sums := registry(t, published)
	result := build(t, onAMac(files{"package-lock.json": npmLock(sums)}))
	if got := run(t, result, setting); got != `"the worker's"` {
		t.Errorf("got %s", got)
	}

	want := planOf(t, result)
	pnpmEntry := "  NAME@1.0.0:\n    resolution: {integrity: SUM}\n    cpu: [CPU]\n    os: [OS]\n"
	pnpmNeeds := "    optionalDependencies:\n" + each("      NAME: 1.0.0\n", nil)
	for name, lock := range map[string]files{
		"npm's, as Windows saves it": {"../package-lock.json": "\ufeff" + strings.ReplaceAll(npmLock(sums), "\n", "\r\n")},
		"pnpm 9":                     {"pnpm-lock.yaml": "lockfileVersion: '9.0'\npackages:\n" + each(pnpmEntry, sums) + "  fast@1.0.0: {}\nsnapshots:\n  fast@1.0.0(peer@2.0.0):\n" + pnpmNeeds},
		"pnpm 8":                     {"pnpm-lock.yaml": "lockfileVersion: '6.0'\npackages:\n" + each(strings.Replace(pnpmEntry, "NAME", "/NAME", 1), sums) + "  /fast@1.0.0:\n" + pnpmNeeds},
		"Yarn 1": {"yarn.lock": "# yarn lockfile v1\r\n\r\n" +
			each("\"NAME@1.0.0\", NAME@^1:\r\n  version \"1.0.0\"\r\n  resolved \"https://registry.yarnpkg.com/NAME/-/NAME-1.0.0.tgz#1a\"\r\n  integrity SUM\r\n", sums) +
			"fast@^1:\r\n  version \"1.0.0\"\r\n  optionalDependencies:\r\n" + each("    \"NAME\" \"1.0.0\"\r\n", nil)},
	} {
		if got := planOf(t, build(t, onAMac(lock))); got != want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, want)
		}
	}
	yarn4 := "# a\n__metadata:\n  version: 8\n" + each("\"NAME@npm:1.0.0\":\n  version: 1.0.0\n  resolution: \"NAME@npm:1.0.0\"\n  conditions: os=OS & cpu=CPU\n", nil) +
		"\"fast@npm:^1\":\n  version: 1.0.0\n  resolution: \"fast@npm:1.0.0\"\n  dependencies:\n" + each("    NAME: \"npm:1.0.0\"\n", nil) +
		"  dependenciesMeta:\n" + each("    NAME:\n      optional: true\n", nil)
	if got := planOf(t, build(t, onAMac(files{"yarn.lock": yarn4}))); got != planOf(t, build(t, onAMac(files{"package-lock.json": npmLock(nil)}))) {
		t.Errorf("Yarn 4: got %s", got)
	}

	for _, platform := range platforms {
		published["fast-"+platform] = platformPackage(platform, "another's")
	}
	impostor, _ := registry(t, published)
	empty, _ := registry(t, nil)
	for setting, want := range map[string]string{impostor: "is not the one in the lockfile", empty: "start the worker with --setup-env npm_config_registry=URL"} {
		if output, err := install(t, unpack(t, result), setting); err == nil || !strings.Contains(output, want) {
			t.Errorf("got %v, and no %q in:\n%s", err, want, output)
		}
	}
}

func TestInstallScriptsRunOnTheWorker(t *testing.T) {
	t.Parallel()
	const about = `{"name":"dep","version":"1.0.0","dependencies":{"tool":"1"},"optionalDependencies":{"extra":"1"},"scripts":{"install":"tool > word.txt"}}`
	setting, sums := registry(t, map[string]files{"dep": {"package.json": about, "index.js": `module.exports = "published " + ` + readsWord}})
	installed := files{
		"src/index.ts":                  `import dep from "dep"; export default () => dep`,
		"package-lock.json":             `{"packages":{"node_modules/dep":{"version":"1.0.0","integrity":"` + sums["dep"] + `"}}}`,
		"node_modules/dep/package.json": about, "node_modules/dep/word.txt": "here", "node_modules/dep/index.js": `module.exports = "patched " + ` + readsWord,
		"node_modules/tool/package.json": `{"name":"tool","bin":"cli.sh"}`, "node_modules/tool/cli.sh": "#!/bin/sh\nprintf there",
	}
	if got := run(t, build(t, installed), setting); got != `"published there"` {
		t.Errorf("got %s", got)
	}
	maps.Copy(installed, files{
		"patches/dep+1.0.0.patch":         "",
		"node_modules/extra/package.json": `{"name":"extra","version":"1.0.0","scripts":{"install":"exit 1"}}`,
		"package-lock.json":               `{"packages":{"node_modules/dep":{"version":"1.0.0"},"node_modules/extra":{"version":"1.0.0","resolved":"file:extra.tgz"}}}`,
	})
	if got := run(t, build(t, installed)); got != `"patched there"` {
		t.Errorf("with a patch, and an optional dependency that fails: got %s", got)
	}
}

func TestWhatAWorkerCouldNotInstallIsRefused(t *testing.T) {
	t.Parallel()
	lock := func(old, text string) files {
		return files{"package-lock.json": strings.ReplaceAll(npmLock(nil), old, text)}
	}
	addon := func(about string, more files) files {
		more["node_modules/fast/package.json"], more["node_modules/fast/index.js"] = about, `module.exports = require("./a.node")`
		more["node_modules/fast/a.node"] = "\xcf\xfa\xed\xfe"
		return more
	}
	for want, changes := range map[string]files{
		"by a lockfile, and there is none (it is kept whole because fast loads modules": {},
		"fast@1.0.0 is installed and has native code, but package-lock.json does not":   lock(`"version":"1.0.0"`, `"version":"0.9.0"`),
		"package-lock.json lacks fast-linux-arm64, which fast needs on a Linux worker":  lock("node_modules/fast-linux", "node_modules/gone"),
		"a Linux worker needs fast-linux-arm64, which is not installed here":            lock("https://registry.npmjs.org/fast-linux", "git+ssh://me:hunter2@127.0.0.1/"),
		"package-lock.json cannot be read: invalid character":                           lock(`"packages"`, "<<<<<<< HEAD"),
		"it is from npm 6 or older":                          lock(`"packages"`, `"dependencies"`),
		"fast has the addon a.node but none for Linux":       addon(`{}`, files{}),
		"fast has native code, which a worker installs by a": addon(`{}`, files{"node_modules/fast/binding.gyp": ""}),
		"fast does not run on Linux":                         addon(`{"os":["darwin"]}`, files{}),
		"fast depends on gone, which is not installed":       addon(`{"dependencies":{"gone":"1"}}`, files{}),
	} {
		_, err := bundle.Build(project(t, onAMac(changes)), options)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf(" got: %v\nwant: %s", err, want)
		}
	}
	mirrored := build(t, onAMac(lock("registry.npmjs.org", "me:hunter2@127.0.0.1:4873")))
	said := strings.Join(mirrored.Warnings, "\n") + planOf(t, mirrored)
	if len(mirrored.Warnings) != 1 || !strings.Contains(said, "installed from 127.0.0.1:4873, but") || strings.Contains(said, "hunter2") {
		t.Errorf("from a mirror: %s", said)
	}
}
