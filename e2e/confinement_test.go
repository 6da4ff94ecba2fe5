package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestAnAgentsShellIsRealAndConfined(t *testing.T) {
	bothModesOwn(t, map[string]string{"TRESTLE_MAX_FILE_SIZE": "1MiB", "OF_THE_WORKER": "private"}, func(t *testing.T, c *client) {
		for _, kind := range []string{"bubblewrap", "landlock"} {
			t.Run(kind, func(t *testing.T) {
				for _, p := range c.workerProcesses() {
					must(t, p.Stop())
					p.Env = append(p.Env, "TRESTLE_SANDBOX="+kind, "TRESTLE_WORK_DIR="+filepath.Join(c.dir, "work")) // As in pods, the path is the same.
					must(t, p.Start())
				}
				testConfinedShell(t, c.client(t))
				testPathsAndDaemonsOutliveAnAttempt(t, c.client(t))
			})
		}
	})
}

func testConfinedShell(t *testing.T, c *client) {
	var private, workers string
	if c.Mesh != nil {
		private = c.Mesh.CertsDir
		for _, p := range c.Mesh.Processes("worker") {
			workers += fmt.Sprint(" ", p.PID())
		}
	} else {
		private, workers = c.Dev.DataDir, fmt.Sprint(c.Dev.PID())
	}
	neighbour := c.start(job{body: `fs.writeFileSync("theirs.txt", "private"); console.log("written"); await new Promise((done) => setTimeout(done, 1e6));`}.write(t, model{Options: "{}"}))
	defer func() {
		c.ok("cancel", neighbour)
		c.await(neighbour)
	}()
	eventually(t, "the other run writes its file", func() bool { return strings.Contains((&played{events: c.events(neighbour)}).log(), "written") })
	var theirs string
	must(t, filepath.WalkDir(c.dir, func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == "theirs.txt" {
			theirs = path
		}
		return nil
	}))
	matches(t, theirs, "theirs.txt$")

	p := c.play(t, job{secrets: tideSecrets, descriptor: tideGrant + `"env": {"KEY": "${{ secrets.TIDE_KEY }}"},`,
		body: `fs.writeFileSync("program.pid", String(process.pid));
			await shell("sleep 300 >/dev/null 2>&1 & echo $! >shell.pid");
			return agent("work")`,
		model: cast{"work": {
			callBash(`set -e; printf 'b\na\n' | sort >list; git init -q; git add list; git -c user.name=A -c user.email=a@example.com commit -qm first; git show HEAD:list; cat "$(mktemp)"`),
			callBash(`node -e 'const s = require("http").createServer((_, r) => r.end("served")).listen(0, "127.0.0.1", () => console.log(s.address().port))' >port &`),
			callBash(`until test -s port; do sleep 0.01; done; curl -s 127.0.0.1:$(cat port)`),
			callBash(fmt.Sprintf(`exec 2>/dev/null; ls %q; cat %q
				for pid in $(cat program.pid) $(cat shell.pid) %s /proc/[0-9]*; do cat /proc/${pid#/proc/}/environ; done | grep -aE 'OF_THE_WORKER|KEY='
				head -c 2M /dev/zero >big; wc -c <big`, private, theirs, workers)),
			fakemodel.Text("done"),
		}}.answer,
	}).returned(`"done"`)
	for step, want := range map[int]string{1: "a\nb\n", 3: "served", 4: "1048576\n"} {
		equal(t, "what the command printed", strings.TrimSpace(resultsOf(p.requests[step])[0]), strings.TrimSpace("false exit code 0\nstdout:\n"+want))
	}
}

func testPathsAndDaemonsOutliveAnAttempt(t *testing.T, c *client) {
	p := c.play(t, job{body: resumable(`
		await shell('git init -q --bare "$TMPDIR/origin" && git clone -q "$TMPDIR/origin" clone && ln -s "$PWD/clone" link');
		const paths = () => [process.cwd(), context.workspaceDir, process.env.HOME, process.env.TMPDIR].join();
		const first = await step("paths", paths);
		const { execSync } = await import("node:child_process");
		execSync("env -i setsid sleep 300 >/dev/null 2>&1 & echo $! > pid");
		execSync("date +%N > time");
		const time = await step("time", () => cat("time"));
		crash();
		process.kill(Number(cat("pid")), 0);
		return [time === cat("time") && first === paths(), process.cwd() === context.workspaceDir, (await shell("git -C link fetch")).exitCode];`)}).returned(`[true,true,0]`)
	matches(t, p.notices(), "RUNS_ANEW .*sleep 300")
}

// withoutLandlock runs a command in which Landlock's first system call, which has one number everywhere, does not exist.
const withoutLandlock = `
import ctypes, os, struct, sys
rules = ctypes.create_string_buffer(struct.pack("HBBI" * 4, 0x20, 0, 0, 0, 0x15, 0, 1, 444, 6, 0, 0, 0x50026, 6, 0, 0, 0x7FFF0000))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(rules))) == 0
os.execv(sys.argv[1], sys.argv[1:])`

func TestWithNoSandboxAModelRunsNoCommandUnasked(t *testing.T) {
	t.Parallel()
	dir := writeFiles(t, "bwrap", "#!/bin/sh\nexit 1", "script.json",
		`{"version": 1, "agents": [{"replies": [{"toolCalls": [{"name": "bash", "input": {"command": "echo -n model >>log"}}]}, {"text": "done"}]}]}`)
	must(t, os.Chmod(filepath.Join(dir, "bwrap"), 0o755))
	flow := job{body: `await shell("echo -n program, >log"); console.log("it ran"); await agent("work").catch(() => {}); return fs.readFileSync("log", "utf8")`}.write(t, model{Options: "{}"})
	run := func(sandbox, typed string, terminal ...string) string {
		args := slices.Concat(terminal, []string{"python3", "-c", withoutLandlock, binary, "run", flow, "--script", filepath.Join(dir, "script.json")})
		cmd := exec.CommandContext(bounded(t), args[0], args[1:]...)
		cmd.Env = baseEnv(t.TempDir(), map[string]string{"PATH": dir + ":" + os.Getenv("PATH"), "TRESTLE_SANDBOX": sandbox, "TRESTLE_WORK_DIR": t.TempDir()})
		cmd.Stdin = strings.NewReader(typed)
		out, _ := cmd.CombinedOutput()
		return string(out)
	}
	matches(t, run("", ""), "without a sandbox", "it ran", "(?s)UNSUPPORTED.*no sandbox for it.*--sandbox=none")
	matches(t, run("none", ""), "program,model")
	matches(t, run("", "approve\n", "python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])"), "(?s)Let models run commands.*program,model")
}
