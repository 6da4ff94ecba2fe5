package node_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

func TestMain(m *testing.M) {
	sandbox.Main()
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newPool(t *testing.T, size int) *node.Pool {
	t.Helper()
	installed, err := node.Find(t.Context(), "node")
	check(t, err)
	box, err := sandbox.New(t.Context(), sandbox.Config{Kind: sandbox.Bubblewrap, ReadOnly: installed.Needs})
	check(t, err)
	pool := node.NewPool(box, installed, t.TempDir(), size)
	t.Cleanup(pool.Close)
	return pool
}

// started returns a process that has been told to run a program, after some other messages.
func started(t *testing.T, pool *node.Pool, source, input string, first ...*hostv1.WorkerMessage) *node.Process {
	t.Helper()
	p, err := pool.Take(t.Context(), node.Needs{})
	check(t, err)
	t.Cleanup(func() { check(t, p.Close()) })
	check(t, os.WriteFile(filepath.Join(p.Dirs.Package(), "program.mjs"), []byte(source), 0o644))
	start := &hostv1.Start{Bundle: filepath.Join(p.Cell.Inside().Package(), "program.mjs"), RunId: "real", InputJson: input}
	for _, message := range append(first, &hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Start{Start: start}}) {
		check(t, p.Send(message))
	}
	return p
}

func next(t *testing.T, p *node.Process) *hostv1.ProgramMessage {
	t.Helper()
	for {
		message, err := p.Receive()
		check(t, err)
		if message.GetQuiet() == nil {
			return message
		}
	}
}

func returns(t *testing.T, p *node.Process, want string) {
	t.Helper()
	if message := next(t, p); message.GetFinish().GetOutputJson() != want {
		t.Fatalf("the program said %v, want the output %s", message, want)
	}
}

func TestAnAttemptMayBeginDuringTheRehearsal(t *testing.T) {
	returns(t, started(t, newPool(t, 0), `import { runtime } from "@trestle/sdk";
		export default async () => { await import("../rehearsal.mjs"); return runtime.runId };`, "",
		&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Rehearse{Rehearse: true}}), `"real"`)
}

func TestABundleFromBeforeSchemasIsNotHeldToWhatItExports(t *testing.T) {
	returns(t, started(t, newPool(t, 0), `export const inputSchema = { "~standard": { validate: () => ({ issues: [{ message: "no" }] }) } };
		export const outputSchema = inputSchema;
		export default (input) => input;`, "1"), "1")
}

func TestAFirstMessageMayTakeManyReads(t *testing.T) {
	returns(t, started(t, newPool(t, 0), `export default (text) => text === "é".repeat(1e6)`, `"`+strings.Repeat("é", 1e6)+`"`), "true")
}

func TestAProgramThatMakesNoCallHearsOfItsCancellation(t *testing.T) {
	p := started(t, newPool(t, 0), `export default (_, { signal }) => new Promise((done) => {
		setTimeout(done, 60e3, "deaf"); signal.onabort = () => done("heard"); console.log("ready");
	})`, "")
	if message := next(t, p); string(message.GetPrint().GetData()) != "ready\n" {
		t.Fatalf("the program said %v", message)
	}
	check(t, p.Send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Cancel{Cancel: &hostv1.Cancel{}}}))
	returns(t, p, `"heard"`)
}

func TestPrintingLeavesTheDescriptorsBlocking(t *testing.T) {
	p := started(t, newPool(t, 0), `import fs from "node:fs"; import { Readable } from "node:stream"; import { pipeline } from "node:stream/promises";
		const blocks = ({ fd }) => (parseInt(/flags:\s*(\d+)/.exec(fs.readFileSync("/proc/self/fdinfo/" + fd, "utf8"))[1], 8) & fs.constants.O_NONBLOCK) === 0;
		export default async () => {
			const { stdout } = process;
			stdout.setMaxListeners(0); // Node's own stdout also keeps the listeners of each pipeline.
			await pipeline(Readable.from(["a"]), stdout);
			await pipeline(new Readable({ read() { this.destroy(new Error("broke")); } }), stdout).catch((error) => console.log(error.message));
			await pipeline(Readable.from(["a"]), stdout);
			await new Promise((done) => stdout.end("b", done));
			console.log("c"); console.error("d");
			return blocks(process.stdout) && blocks(process.stderr);
		}`, "")
	for _, want := range []string{"a", "broke\n", "a", "b", "c\n", "d\n"} {
		if message := next(t, p); string(message.GetPrint().GetData()) != want {
			t.Fatalf("the program said %v, want %q", message, want)
		}
	}
	returns(t, p, "true")
}

func TestMessagesArriveOutsideTheFirstCallsContext(t *testing.T) {
	p := started(t, newPool(t, 0), `import { AsyncLocalStorage } from "node:async_hooks"; import { sleep } from "@trestle/sdk";
		const own = new AsyncLocalStorage();
		export default (_, { signal }) => new Promise((done) => {
			signal.onabort = () => done(own.getStore() ?? "outside");
			own.run("inside", () => sleep(60e3).catch(() => {}));
		})`, "")
	next(t, p)
	check(t, p.Send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Cancel{Cancel: &hostv1.Cancel{}}}))
	returns(t, p, `"outside"`)
}

func TestAProgramCanChangeNeitherTheSDKNorItsPackage(t *testing.T) {
	const source = `import fs from "node:fs"; import "@trestle/sdk";
		const tried = (change) => { try { change(); } catch (error) { return error.code; } };
		const here = (path) => new URL(path, import.meta.url);
		export default () => [fs.readdirSync(here(".")), tried(() => fs.chmodSync(here("../host.cjs"), 0)), tried(() => fs.writeFileSync(here("new"), ""))].join()`
	returns(t, started(t, newPool(t, 0), source, ""), `"program.mjs,EROFS,EROFS"`)
}

func TestACleanerOfTemporaryFilesFailsNoRun(t *testing.T) {
	const source = `import "@trestle/sdk"; export default () => 1`
	for _, pattern := range []string{"program", "program/package", "program/node_modules", "workspace"} {
		pool := newPool(t, 1)
		first := started(t, pool, source, "")
		returns(t, first, "1")
		pool.AwaitSpare()
		taken, _ := filepath.Glob(filepath.Join(first.Dirs.Program, "../../run-*", pattern))
		if len(taken) != 2 {
			t.Fatalf("the run and the spare have %q", taken)
		}
		for _, path := range taken {
			check(t, os.RemoveAll(path))
		}
		second := started(t, pool, source, "")
		returns(t, second, "1")
		check(t, os.WriteFile(filepath.Join(second.Dirs.Workspace, "file"), nil, 0o644))
	}
}

func TestASlowReaderLosesNoOutputOfAKilledProcess(t *testing.T) {
	p := started(t, newPool(t, 0), `import fs from "node:fs"; export default () => fs.writeSync(1, "x".repeat(30000));`, "")
	returns(t, p, "30000")
	check(t, p.Kill())
	time.Sleep(node.LastOutput) // The pipes' deadline passes.
	var stdout strings.Builder
	p.CopyOutput(t.Context(), &stdout, io.Discard)
	if p.AwaitOutput(); stdout.Len() != 30000 {
		t.Errorf("%d bytes came", stdout.Len())
	}
}
