package e2e

import (
	"archive/zip"
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// Each archive here is what a release stored, and never changes: NAME.zip is a
// data directory, and NAME.mesh.zip a backup of the mesh.
const releases, meshSuffix = "testdata/releases", ".mesh.zip"

const (
	storedProgram = `import fs from "node:fs";
import { agent, artifacts, humanInput, secrets, step } from "@trestle/sdk";
export default async (ask, { attempt }) => {
	if (!ask) {
		fs.mkdirSync("notes");
		fs.writeFileSync("notes/first", "saved");
		return (await artifacts.write("report.txt", "text/plain", "published")).name;
	}
	const first = await step("first", () => attempt);
	const said = await agent("work", { name: "worker" });
	const { value } = await humanInput({ key: "go", prompt: "Go on?", input: { kind: "text" } });
	return [first, said, value, fs.readFileSync("draft", "utf8"), fs.readFileSync("notes/first", "utf8"), [...await secrets.get("KEY")].reverse().join(""), process.env.TONE];
};`
	storedDescriptor = `{"slug": "program", "triggers": [{"kind": "manual"}], "workspace": {"persist": ["notes"]}, "permissions": {"secrets": [{"name": "KEY"}]}}`
	storedImports    = `import { Agent, Chain, tool } from "@trestle/sdk/define"; const talker = Agent({ id: "talker", instructions: "Talk." });`
	storedFlow       = storedImports + `export default Chain({ id: "flow", steps: [talker, tool({ name: "ship", input: {}, approval: true, run: (text) => text + " shipped" })] });`
)

// storedSite starts a site whose model gives these replies.
func storedSite(t *testing.T, start starter, replies ...fakemodel.Reply) (*client, *fakemodel.Server) {
	model := fakemodel.New(t, fakemodel.Sequence(replies...))
	return own(t, start, map[string]string{
		"ANTHROPIC_BASE_URL": model.URL, "TRESTLE_MODEL": "anthropic/stored", "TRESTLE_PARK_AFTER": "0s", "TRESTLE_DRAIN_TIMEOUT": "0s",
	}), model
}

// storeRelease leaves work of every stored kind, some of it half done, in an archive.
func storeRelease(t *testing.T, archive string) {
	start := startDev
	if strings.HasSuffix(archive, meshSuffix) {
		start = startMesh
	}
	c, _ := storedSite(t, start, fakemodel.Text("noted"), fakemodel.Text("plan"), fakemodel.Call("write", `{"path": "draft", "content": "checkpointed"}`), fakemodel.Text("done"))
	c.ok("secrets", "set", "KEY", "--value", "not-a-real-key")
	c.ok("variables", "set", "TONE", "calm")
	c.newSession(writeFiles(t, "index.ts", storedImports+"export default talker;"), "").say("remember")
	c.awaitParked(c.start(writeFiles(t, "index.ts", storedFlow), "--input", `"plan it"`), "awaiting_input")
	c.ok("deploy", "--run", writeFiles(t, "workflow.jsonc", storedDescriptor, "src/index.ts", storedProgram))
	c.awaitGate(c.start("program", "--input", "true"), "go")
	data := t.TempDir()
	if c.Mesh != nil {
		must(t, c.Mesh.Backup(t.Context(), data))
	} else {
		must(t, c.Dev.Stop())
		data = c.Dev.DataDir
	}

	file, err := os.OpenFile(archive, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	must(t, err)
	out := zip.NewWriter(file)
	must(t, errors.Join(out.AddFS(os.DirFS(data)), out.Close(), file.Close()))
}

// openRelease finishes that work, and pays for none of it again.
func openRelease(t *testing.T, archive string) {
	files, err := zip.OpenReader(archive)
	must(t, err)
	defer files.Close()
	c, model := storedSite(t, func(dir string, extra map[string]string) (*site, error) {
		data := filepath.Join(dir, "data")
		must(t, os.CopyFS(data, files))
		if strings.HasSuffix(archive, meshSuffix) {
			return restoreMesh(data, binary, dir, extra)
		}
		return startDev(dir, extra)
	}, fakemodel.Text("again"))

	waiting := func(workflow string) string {
		runs := decode[[]run](t, c.ok("runs", "--workflow", workflow, "--json"))
		return runs[0].ID
	}
	program, flow := waiting("program"), waiting("flow")
	c.respond(program, "go", "yes")
	equal(t, "the program's output", string(c.await(program).Output), `[1,"done","yes","checkpointed","saved","yek-laer-a-ton","calm"]`)
	wantNotices := 0
	if strings.HasPrefix(archive, releases+"/1.") {
		wantNotices = 1
	}
	equal(t, "notices that it has no recording", strings.Count((&played{events: c.events(program)}).notices(), "NOT_RECORDED"), wantNotices)
	c.respond(flow, "", "approve")
	equal(t, "the flow's output", string(c.await(flow).Output), `"plan shipped"`)
	equal(t, "model calls", len(model.Requests()), 0)
	matches(t, c.ok("runs", program, "--logs", "--verbose"), "draft")

	edit := writeFiles(t, "workflow.jsonc", storedDescriptor, "src/index.ts", "export default () => 1")
	matches(t, c.run(edit).Stderr, "Version 1 stays released")

	published := decode[[]struct{ ID string }](t, c.ok("artifacts", "list", "--json"))
	equal(t, "the artifact", c.ok("artifacts", "get", published[0].ID, "--out", "-"), "published")

	ctx, conn := c.api()
	turn := decode[[]struct{ SessionID string }](t, c.ok("runs", "--workflow", "talker", "--json"))[0]
	(&conversation{c, runnerv1.NewSessionServiceClient(conn), ctx, turn.SessionID}).say("go on")
	matches(t, fmt.Sprint(model.Requests()[0].Messages), `(?s)remember.*noted.*go on`)
}

func TestReleasedDataOpens(t *testing.T) {
	t.Parallel()
	archives, _ := filepath.Glob(filepath.Join(releases, "*.zip"))
	for _, archive := range archives {
		t.Run(strings.TrimSuffix(filepath.Base(archive), ".zip"), func(t *testing.T) { openRelease(t, archive) })
	}
	for mode, suffix := range map[string]string{"dev": ".zip", "mesh": meshSuffix} {
		t.Run("this build/"+mode, func(t *testing.T) {
			archive := cmp.Or(os.Getenv("TRESTLE_TEST_ARCHIVE"), filepath.Join(t.TempDir(), "data")) + suffix
			storeRelease(t, archive)
			openRelease(t, archive)
		})
	}
	if meshes, _ := filepath.Glob(filepath.Join(releases, "*"+meshSuffix)); len(meshes) == 0 || len(archives) != 2*len(meshes) {
		t.Errorf("each release needs an archive for each mode, and there are %q", archives)
	}
}

// A call whose key moved would be made again by every run that waits over an upgrade.
// A child's request ID, a schedule's and an artifact's are made from the key too.
func TestCallsKeepTheKeysThatTheFirstReleaseGaveThem(t *testing.T) {
	t.Parallel()
	c, _ := storedSite(t, startDev, fakemodel.Text(`{}`))
	c.ok("deploy", writeFiles(t, "workflow.jsonc", `{"slug": "child", "triggers": [{"kind": "manual"}]}`, "src/index.ts", "export default () => 1"))
	id := c.start(writeFiles(t, "workflow.jsonc", `{"slug": "parent", "triggers": [{"kind": "manual"}]}`, "src/index.ts", `
		import { agent, artifacts, humanInput, parallel, sleep, step, workflows } from "@trestle/sdk";
		export default async (input) => {
			const value = { input, bytes: Buffer.from("hi"), set: new Set([1]), map: new Map([["a", 1]]), error: new Error("x") };
			await workflows.call("child", { plain: true });
			await workflows.call("child", value);
			await workflows.call("child", value, { idempotencyKey: "k" });
			await step("s", () => parallel([() => workflows.run("child", input)]));
			await workflows.schedule("child", value, { rate: "5 days" });
			await artifacts.write("a.txt", "text/plain", "x", value);
			const schema = { type: "object", examples: [value] };
			await agent("go", { schema, maxIterations: 3, tools: [{ name: "t", description: "", inputSchema: schema, execute: () => 1 }] });
			await sleep(1);
			await humanInput({ prompt: "Go on?", input: { kind: "text" }, timeout: "1ms" }).catch(() => null);
			await humanInput({ key: "end", prompt: "End?", input: { kind: "text" } });
		};`), "--input", longNumber)
	c.awaitGate(id, "end")

	db, err := sql.Open("sqlite", filepath.Join(c.Dev.DataDir, "runner.db")+"?_pragma=busy_timeout(10000)")
	must(t, err)
	defer db.Close()
	// The last question only holds the run open, as a journal goes when its run ends.
	// A call's key ends in its count. The worker's own entries, such as its list of failures, have none.
	keys := query(t, db, `SELECT entry_key FROM runner_journal WHERE run_id = '`+id+`' AND entry_key LIKE '%-%'
		GROUP BY entry_key ORDER BY max(position) LIMIT 10`)
	released := []string{ // As that release's binary recorded them. Never change one.
		"e241ff3dd344a249a861918ce75453e6-1", "a529783c66c0e9b4ceb6109824489367-1", "9937b963e589190c0770ab2f7e908291-1",
		"9354745e2b305f4c2f6e73d1a072bb08-1", "f8e45aefbbd80fde650d41cc3c3629be-1", "ed696d248ed64613321ff2cc1e8ee3af-1",
		"475fea2419093dc70cab46fe8544c73e-1", "a4fd2352a167fb6af93d6c7cf1e31cd0-1", "19fdabd405ba0ca3956ec51009a70488-1",
		"de16464188a2279edf790e9de27c15b6-1",
	}
	equal(t, "the keys", strings.Join(keys, "\n"), strings.Join(released, "\n"))
}
