package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

const module = "github.com/trestle-run/trestle"

// tool runs a program with the developer's own environment and more.
func tool(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute) // A build may find its cache cold.
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", args, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// worksAnywhere has a new user try an installed binary, far from the checkout.
func worksAnywhere(t *testing.T, installed, version string) {
	t.Helper()
	c := alone(t)
	trestle := func(args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(bounded(t), installed, args...)
		cmd.Dir, cmd.Env = c.home, baseEnv(c.home, c.Env)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("trestle %q: %v\n%s", args, err, out)
		}
		return string(out)
	}
	equal(t, "--version", trestle("--version"), "trestle version "+version+"\n")
	trestle("init", "demo", "--template", "fix-the-tests")
	matches(t, trestle("run", "demo", "--script", "demo/model.script.jsonc"), regexp.QuoteMeta(fixed))
}

func TestTheReleaseArchiveRunsAnExample(t *testing.T) {
	t.Parallel()
	dist, name := t.TempDir(), "trestle_v1.2.3_"+runtime.GOOS+"_"+runtime.GOARCH
	tool(t, "..", nil, "make", "release", "VERSION=v1.2.3", "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH, "DIST="+dist, "TRIMPATH=false")
	equal(t, "checksums", tool(t, dist, []string{"LC_ALL=C"}, "sha256sum", "--check", "trestle_v1.2.3_checksums.txt"),
		name+".tar.gz: OK\ntrestle-sdk-1.2.3.tgz: OK\ntrestle_sdk-1.2.3-py3-none-any.whl: OK")
	matches(t, tool(t, dist, nil, "tar", "-xvzf", name+".tar.gz"), "/LICENSE", "/CHANGELOG.md", "/docs/install.md")
	worksAnywhere(t, filepath.Join(dist, name, "trestle"), "v1.2.3")

	refusal, _ := exec.Command("make", "-C", "..", "release", "VERSION=v1.2.3", "PLATFORMS=windows/amd64", "DIST="+dist).CombinedOutput()
	matches(t, string(refusal), "no release for 'windows/amd64'")
}

// workingTreeRepo returns a new git repository, whose one commit is the working tree and has the tag.
func workingTreeRepo(t *testing.T, tag string) string {
	repo, env := t.TempDir(), []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}
	tool(t, repo, env, "git", "init", "--quiet", "--bare")
	for _, args := range [][]string{{"add", "--all"}, {"commit", "--quiet", "--message", "The working tree"}, {"tag", tag}} {
		git := []string{"git", "--git-dir", repo, "--work-tree", ".", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "core.compression=0"}
		tool(t, "..", env, append(git, args...)...)
	}
	return repo
}

// This builds from the module's zip, so with no go.work and nothing that git ignores.
func TestGoInstallFromAGitURLRunsAnExample(t *testing.T) {
	t.Parallel()
	// The version is part of the sources' path, so a fixed one keeps the build cache warm.
	const version = "v0.0.0-install.test"
	repo, bin := workingTreeRepo(t, version), t.TempDir()
	env := []string{
		"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repo + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GOPRIVATE=" + module, "GOSUMDB=off", "GOBIN=" + bin,
		"GODEBUG=goindex=0", // The index takes a version's files never to change.
	}
	borrowModuleCache(t, version)
	tool(t, bin, env, "go", "install", "-modcacherw", "-ldflags=-s -w", module+"/cmd/trestle@"+version)
	worksAnywhere(t, filepath.Join(bin, "trestle"), version)
}

// borrowModuleCache keeps version out of the module cache before and after the
// test. A cache of the test's own would have every dependency compiled anew.
func borrowModuleCache(t *testing.T, version string) {
	cache := tool(t, ".", nil, "go", "env", "GOMODCACHE")
	lock := flock.New(filepath.Join(cache, "cache", "trestle-install-test.lock"))
	must(t, lock.Lock())
	forget := func() {
		paths, _ := filepath.Glob(filepath.Join(cache, "cache/download", module, "@v", version+".*"))
		clones, _ := filepath.Glob(filepath.Join(cache, "cache/vcs/*.info"))
		for _, info := range clones {
			if origin, _ := os.ReadFile(info); strings.HasSuffix(strings.TrimSpace(string(origin)), "https://"+module) {
				paths = append(paths, info, strings.TrimSuffix(info, ".info"))
			}
		}
		for _, path := range append(paths, filepath.Join(cache, module+"@"+version), filepath.Join(cache, "cache/download", module, "@v/list")) {
			must(t, os.RemoveAll(path))
		}
	}
	t.Cleanup(func() {
		defer lock.Close()
		forget()
	})
	forget()
}

func sdkModules(t *testing.T) string {
	modules, err := filepath.Abs("../sdk/typescript/node_modules")
	must(t, err)
	return modules
}

// TestCheckRunsThePackagesOwnTsc checks the same project's types.
func TestANewProjectPassesItsUnitTestsWithNothingInstalled(t *testing.T) {
	t.Parallel()
	c, dir := alone(t), t.TempDir()
	c.ok("init", dir)
	matches(t, c.ok("test", dir), "asks an agent for a poem", "pass 2")

	must(t, os.WriteFile(filepath.Join(dir, "src/more.test.ts"), []byte(`import { readFileSync } from "node:fs";
		import { test } from "node:test";
		import { shell, installTestHost } from "@boardwalk-labs/workflow";
		test("finds shipped files", () => void readFileSync(new URL("README.md", import.meta.url)));
		test("lacks a stub", async () => { installTestHost(); await shell("true"); });`), 0o644))
	out := c.try("test", dir)
	equal(t, "exit code", out.Code, 1)
	matches(t, out.Stdout, "pass 3", "fail 1", `shell\(\) has no stub`, regexp.QuoteMeta(filepath.Join(dir, "src/more.test.ts:5")))
	matches(t, c.ok("test", dir, "--name", "shipped"), "fail 0")

	must(t, os.WriteFile(filepath.Join(dir, "src/more.test.ts"), []byte(`import "./missing.js";`), 0o644))
	matches(t, c.fails("test", dir), "do not build", "src/more.test.ts:1")
	matches(t, c.fails("test", t.TempDir()), "has no tests")
}

func TestInitGivesEditorsTheSchemaAndRefreshesIt(t *testing.T) {
	t.Parallel()
	c, dir := alone(t), writeFiles(t, "package.json", "mine")
	read := func(path ...string) string {
		text, err := os.ReadFile(filepath.Join(path...))
		must(t, err)
		return string(text)
	}
	matches(t, c.fails("init", dir, "--refresh"), "has no workflow.jsonc")
	c.ok("init", dir)
	equal(t, "package.json", read(dir, "package.json"), "mine")
	const copied = "./.trestle/workflow.schema.json"
	matches(t, read(dir, "workflow.jsonc"), regexp.QuoteMeta(`"$schema": "`+copied+`"`))
	schema := read("../internal/workflow/descriptor/workflow.schema.json")
	equal(t, "the schema is the parser's", read(dir, copied) == schema, true)

	stale := filepath.Join(dir, ".trestle/sdk/stale.ts")
	must(t, errors.Join(os.WriteFile(filepath.Join(dir, copied), nil, 0o644), os.WriteFile(stale, nil, 0o644)))
	c.ok("init", dir, "--refresh")
	_, err := os.Stat(stale)
	equal(t, "refreshed", read(dir, copied) == schema && errors.Is(err, fs.ErrNotExist), true)
}

func TestShellCompletion(t *testing.T) {
	t.Parallel()
	c, flow := alone(t), newPkg(t, "", echo)
	matches(t, c.ok("completion", "bash"), "__start_trestle")
	matches(t, c.ok("__complete", "init", "--template", ""), "(?m)^fix-the-tests$")
	matches(t, c.ok("__complete", "doctor", "ch"), "^chromium\n")
	equal(t, "slugs before any command", c.ok("__complete", "run", ""), ":0")
	written, err := os.ReadDir(c.Env["TRESTLE_DATA_DIR"])
	must(t, err)
	equal(t, "files that a Tab made", len(written), 0)

	id, environment := c.start(flow.Dir), unique("stage")
	c.ok("environments", "create", environment)
	// A Tab gives up on services that are slow, as they may be on a busy machine.
	offers := func(want string, args ...string) {
		eventually(t, want+" is offered", func() bool { return strings.Contains(c.ok(append([]string{"__complete"}, args...)...), want) })
	}
	offers(flow.Slug+"\n", "run", "flow")
	offers(flow.Slug+"\n", "workspace", "pull", "")
	offers(flow.Slug+"\n", "runs", "--workflow", "")
	offers(environment+"\n", "run", flow.Slug, "--environment", "")
	offers(id+"\t"+flow.Slug+", queued", "cancel", "")
}

// onTerminal returns all that trestle writes to a terminal.
func (c *client) onTerminal(args ...string) string {
	c.t.Helper()
	cmd := exec.CommandContext(bounded(c.t), "script", "--quiet", "--return", "--command", "'"+binary+"' '"+strings.Join(args, "' '")+"'", os.DevNull)
	cmd.Dir, cmd.Env = c.home, baseEnv(c.home, c.Env)
	_, err := cmd.StdinPipe() // Left open, as a keyboard is.
	must(c.t, err)
	out, err := cmd.CombinedOutput()
	if err != nil {
		c.t.Fatalf("trestle %q: %v\n%s", args, err, out)
	}
	return string(out)
}

func TestATerminalGetsProgressAndNoColour(t *testing.T) {
	t.Parallel()
	c, noise := sharedDev(t).with("TERM", "xterm-256color", "NO_COLOR", "1"), make([]byte, 5<<20)
	_, _ = rand.Read(noise) // It never fails.
	flow := newPkg(t, `"files": ["noise"], "workspace": {"persist": true}, "permissions": {"artifacts": "write"}`, `
		import { readFileSync, writeFileSync } from "node:fs";
		import { artifacts } from "@trestle/sdk";
		export default async () => {
			const noise = readFileSync(new URL("noise", import.meta.url));
			writeFileSync("kept", noise);
			console.log("\x1b[31mred\x1b[0m");
			return (await artifacts.write("noise.bin", "application/octet-stream", noise)).id;
		};`, "noise", string(noise), "test/a.test.ts", `import { test } from "node:test"; test("passes", () => {});`)

	shown := c.onTerminal("run", flow.Dir)
	matches(t, shown, `Uploading `+flow.Slug+`: \d+% \(.* of 5.0 MiB\)`, `\| red`)
	id := decode[[]struct{ ID string }](t, c.ok("artifacts", "list", "--workflow", flow.Slug, "--json"))[0].ID
	shown += c.onTerminal("artifacts", "get", id) + c.onTerminal("workspace", "pull", flow.Slug, "pulled") + c.onTerminal("test", flow.Dir)
	matches(t, shown, `Downloading noise.bin: \d+%`, "\r\x1b\\[KSaved noise.bin", `Pulling the workspace: \d+%`, "pass 1")
	equal(t, "a colour code", regexp.MustCompile("\x1b\\[[0-9;]*m").FindString(shown), "")

	equal(t, "stderr in a pipe", c.try("artifacts", "get", id, "--out", "piped").Stderr, "Saved piped (5.0 MiB).\n")
	equal(t, "a dumb terminal", c.with("TERM", "dumb").onTerminal("artifacts", "get", id, "--out", "dumb"), "Saved dumb (5.0 MiB).\r\n")
}
