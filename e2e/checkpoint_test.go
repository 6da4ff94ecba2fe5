package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// failsOnce has an agent make a file, and then fails unless it is a retry.
func failsOnce(t *testing.T, descriptor string) (string, model) {
	m := newModel(t, fakemodel.Anthropic, cast{"work": {callBash("printf made > file"), fakemodel.Text("done")}}.answer)
	return job{descriptor: descriptor, body: resumable(`
		await agent("work");
		if (await step("born", () => context.runId) === context.runId) throw new Error("not yet");
		return cat("file");`)}.write(t, m), m
}

func TestASelfHostedWorkerKeepsCheckpointsOnItsDisk(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, map[string]string{"TRESTLE_CHECKPOINT_RETENTION": "1h", "TRESTLE_RECORDING_RETENTION": "1s"})
	dir, m := failsOnce(t, inPool("home")+",")
	home, elsewhere := t.TempDir(), t.TempDir()
	serve := func(id, state string) run {
		worker, _ := c.selfHosted("--pool", "home", "--state-dir", state, "--once")
		if state == elsewhere {
			c.respond(id, "files-lost", "retry")
		}
		worker.wait()
		return c.show(id)
	}
	failed := serve(c.start(dir), home)
	kept, err := filepath.Glob(filepath.Join(home, "checkpoints/v1/*/*/*"))
	must(t, err)
	equal(t, "a pack and a manifest", len(kept), 2)

	equal(t, "on the same disk", string(serve(c.ok("runs", "retry", failed.ID, "--no-wait"), home).Output), `"made"`)
	equal(t, "model calls", len(m.Requests()), 2)
	moved := serve(c.ok("runs", "retry", failed.ID, "--no-wait"), elsewhere)
	equal(t, "on another disk", string(moved.Output), `"made"`)
	matches(t, (&played{events: c.events(moved.ID)}).notices(), "RUNS_ANEW .*another worker's disk")

	c.Dev.Kill()
	c.Dev.Env = append(c.Dev.Env, "TRESTLE_CHECKPOINT_RETENTION=1s")
	must(t, c.Dev.Start())
	eventually(t, "a starting worker has cleaned its disk", func() bool {
		worker, _ := c.site.client(t).selfHosted("--pool", "home", "--state-dir", home)
		must(t, worker.Process.Signal(os.Interrupt))
		worker.wait()
		_, err := os.Stat(kept[0])
		return os.IsNotExist(err)
	})
}

func TestAFullSelfHostedDiskGivesUpItsRecordings(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		pool, state := unique("pool"), t.TempDir()
		id := c.start(job{descriptor: inPool(pool) + ",", body: resumable(`await step("make", () => fs.writeFileSync("file", "made"));`)}.write(t, model{Options: "{}"}))
		worker, _ := c.selfHosted("--pool", pool, "--state-dir", state, "--once")
		worker.wait()
		kept := func() bool {
			files, err := filepath.Glob(filepath.Join(state, "checkpoints/v1/*/*/*"))
			must(t, err)
			return len(files) > 0
		}
		equal(t, "the completed run has its checkpoint", kept(), true)
		c.selfHosted("--pool", pool, "--state-dir", state, "--min-free-disk", "1000TiB")
		eventually(t, "the checkpoint is deleted", func() bool { return !kept() })
		matches(t, c.fails("runs", "fork", id, "--from", "make", "--yes"), "given up to make room")
	})
}

func TestCheckpointsLastAsLongAsTheyAreNeeded(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, map[string]string{"TRESTLE_RECORDING_RETENTION": "4s", "TRESTLE_UPLOAD_GRACE": "1s", "TRESTLE_SWEEP_INTERVAL": "50ms"})
	stored := func() int {
		objects, err := filepath.Glob(filepath.Join(c.Dev.DataDir, "blobs/orgs/*/snapshots/*"))
		must(t, err)
		return len(objects)
	}
	stop := newCheckpoint(t)
	open := c.start(job{body: resumable(`await step("make", () => fs.writeFileSync("file", "from " + context.attempt));
		await fetch("` + stop.URL + `"); crash(); return cat("file");`)}.write(t, model{Options: "{}"}))
	receive(t, "the step's end", stop.Reached)
	held := stored()

	dir, m := failsOnce(t, "")
	failed := c.run(dir)
	equal(t, "the failed run's checkpoint is there", stored() > held, true)
	eventually(t, "it is deleted", func() bool { return stored() == held })
	stop.Open()
	equal(t, "the open run's, which is older", string(c.await(open).Output), `"from 1"`)

	late := c.retryWithoutFiles(failed.ID, `"work" has already run, but its files are gone`)
	equal(t, "a late retry", string(late.Output), `"made"`)
	equal(t, "model calls", len(m.Requests()), 4)
	matches(t, (&played{events: c.events(late.ID)}).notices(), "RUNS_ANEW .*its files are gone")
	eventually(t, "completed runs' checkpoints are deleted with their recordings", func() bool { return stored() == 0 })
}

func TestWorkWhoseCheckpointIsDamagedDoesNotRunAgainUnasked(t *testing.T) {
	t.Parallel()
	c, l, stop := own(t, startDev, nil), newLedger(t), newCheckpoint(t)
	id := c.start(job{body: l.body(`await shell("curl -s -d x " + URL + "/build > file"); await shell("true");
		await fetch("` + stop.URL + `"); crash(); return cat("file");`)}.write(t, model{Options: "{}"}))
	receive(t, "the command's end", stop.Reached)
	objects, err := filepath.Glob(filepath.Join(c.Dev.DataDir, "blobs/orgs/*/snapshots/*"))
	must(t, err)
	for _, object := range objects {
		data, err := os.ReadFile(object)
		if must(t, err); bytes.HasPrefix(data, []byte("TRP2")) {
			data[len(data)-1]++
			must(t, os.WriteFile(object, data, 0o600))
		}
	}
	stop.Open()
	matches(t, c.awaitGate(id, "files-lost").Prompt, "curl .* has already run, but its files could not be restored")
	equal(t, "what the service saw meanwhile", l.lines(), "POST /build x")
	c.ok("respond", id, "files-lost", "--value", "retry")
	equal(t, "the output", string(c.await(id).Output), `"2"`)
}

func TestTheJournalHoldsNoSecret(t *testing.T) {
	t.Parallel()
	const secret = "kept-out-of-the-journal"
	c := sharedDev(t)
	p := c.play(t, job{descriptor: grantKey, secrets: map[string]string{"KEY": secret},
		model: cast{"use": {callAll("tell", "{}", "bash", `{"command": "cat ../AGENTS.md"}`)}, "guess": {fakemodel.Text(secret)}}.answer, body: resumable(`
		const key = await secrets.get("KEY");
		await step(key, () => { fs.mkdirSync(key); fs.writeFileSync("AGENTS.md", key); });
		await step("throws", () => { throw Object.assign(new Error(key), { key }); }).catch(() => {});
		await agent("use " + key, { name: key, tools: [tool("tell", () => key)] });
		await agent("use", { cwd: key, tools: [tool("tell", () => key)] });
		await agent("guess");
		await artifacts.write(key, "text/plain", key);
		await step("last", () => "only-in-the-" + "journal");
		throw new Error("so that it is kept");`)})
	p.failed("PROGRAM_ERROR", "so that it is kept")
	files, err := filepath.Glob(filepath.Join(c.Dev.DataDir, "*.db*"))
	must(t, err)
	var rows []byte
	for _, file := range slices.Backward(files) { // The log first, as it is emptied into the database.
		data, err := os.ReadFile(file)
		must(t, err)
		rows = append(rows, data...)
	}
	equal(t, "the journal was read", bytes.Contains(rows, []byte("only-in-the-journal")), true)
	equal(t, "it holds the secret", bytes.Contains(rows, []byte(secret)), false)
}
