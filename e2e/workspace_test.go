package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// scribe runs the command in its input, and returns what that printed. It then
// stops at the checkpoint in its input, if any, and throws or dies if asked.
const scribe = `import { shell } from "@trestle/sdk";
export default async ({ sh, stop, fail, die }, { signal, attempt }) => {
	const { stdout, stderr, exitCode } = await shell(sh);
	if (exitCode) throw new Error(stderr);
	if (stop) await fetch(stop, { signal });
	if (fail) throw new Error("as asked");
	if (die && attempt === 1) process.exit(1);
	return stdout.trim().split(/\s+/).join(" ");
};`

func (c *client) newScribe(fields string) string {
	flow := newPkg(c.t, fields, scribe)
	c.ok("deploy", flow.Dir)
	return flow.Slug
}

// sh has a scribe run a command.
func (c *client) sh(slug, command string, flags ...string) string {
	c.t.Helper()
	return decode[string](c.t, c.output(slug, append(flags, "--input", fmt.Sprintf(`{"sh": %q}`, command))...))
}

// hold starts a scribe's run, and returns once that has run its command. finish lets it end.
func (c *client) hold(slug, command string) (id string, finish func() run) {
	c.t.Helper()
	stop := newCheckpoint(c.t)
	id = c.start(slug, "--input", fmt.Sprintf(`{"sh": %q, "stop": %q}`, command, stop.URL))
	receive(c.t, "the run's checkpoint", stop.Reached)
	return id, func() run {
		stop.Open()
		return c.await(id)
	}
}

const allFiles = "find . ! -type d | sort"

func TestOnlyTheSelectionOutlivesARunAndItComesBackExactly(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		slug := c.newScribe(`"workspace": {"persist": ["state/kept", "one.txt", "never"]}`)
		const describe = `find state/kept one.txt -printf '%p %y %m %T@ %l\n' | sort`
		want := c.sh(slug, `mkdir -p state/kept/empty state/kept/ro; echo x | tee state/lost lost one.txt state/kept/ro/z state/kept/gone >/dev/null
			ln -s ro/z state/kept/a; ln -s /nowhere state/kept/b; chmod 751 one.txt; chmod 555 state/kept/ro
			touch -d '2001-02-03 04:05:06.123456789' one.txt; `+describe)
		matches(t, want, `one.txt f 751 981173106.123456789`)
		for range 3 { // From a worker's cache, and in the mesh perhaps from the store.
			equal(t, "the restored tree", c.sh(slug, describe), want)
		}
		equal(t, "saves, when later runs changed nothing", len(decode[[]any](t, c.ok("workspace", "history", slug, "--json"))), 1)
		c.sh(slug, "rm state/kept/gone")
		equal(t, "files", c.sh(slug, allFiles), "./one.txt ./state/kept/a ./state/kept/b ./state/kept/ro/z")
	})
}

func TestFailedAndCancelledRunsSaveAndCrashesDoNot(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		slug := c.newScribe(`"workspace": {"persist": true}`)
		equal(t, "status", c.run(slug, "--input", `{"sh": "echo failed >> log", "fail": true}`).Status, "failed")
		id, _ := c.hold(slug, "echo cancelled >> log")
		c.ok("cancel", id)
		equal(t, "status", c.await(id).Status, "cancelled")
		r := c.run(slug, "--input", `{"sh": "echo once >> log; cat log", "die": true}`)
		equal(t, "attempts", r.Attempt, 2)
		equal(t, "the log", string(r.Output), `"failed cancelled once"`)
	})
}

func TestScopesNeverSeeEachOther(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		staging, production := unique("staging"), unique("production")
		c.ok("environments", "create", staging)
		c.ok("environments", "create", production)
		slug := c.newScribe(`"workspace": {"persist": true, "key": "${input.team ?? 'all'}"}`)
		equal(t, "production", c.sh(slug, "touch production; ls", "--environment", production), "production")
		equal(t, "the base", c.sh(slug, "touch base; ls"), "base")
		equal(t, "staging", c.sh(slug, "touch staging; ls", "--environment", staging), "staging")
		equal(t, "another key", c.output(slug, "--environment", production, "--input", `{"sh": "echo 12345 > red; ls", "team": "../red"}`), `"red"`)
		matches(t, c.fails("run", slug, "--input", `{"team": {}}`), "input.team to be a string")
		matches(t, c.ok("workspace", "show", slug), `\(base\) +all +0 B +1 +\d{4}-`, production+` +\.\./red +6 B`, production+" +all", staging+" +all")

		matches(t, c.try("workspace", "reset", slug, "--yes").Stderr, "Nothing to reset", staging+` with the key "all"`)
		reset := []string{"workspace", "reset", slug, "--environment", staging, "--key", "all"}
		matches(t, c.fails(reset...), "this would delete", "--yes")
		c.ok(append(reset, "--yes")...)
		equal(t, "staging after its reset", c.sh(slug, "ls", "--environment", staging), "")
		equal(t, "production after that", c.sh(slug, "ls", "--environment", production), "production")
	})
}

func TestADeletedEnvironmentsWorkspaceCanStillBeReset(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		slug, name := c.newScribe(`"workspace": {"persist": true}`), unique("staging")
		for range 2 {
			c.ok("environments", "create", name)
			equal(t, "files in a new environment", c.sh(slug, "ls; touch file", "--environment", name), "")
			c.ok("environments", "delete", name, "--yes")
		}
		matches(t, c.ok("workspace", "show", slug), `(?s)(`+name+` \(\w{26}\).*){2}`)
		c.ok("workspace", "reset", slug, "--environment", name, "--yes")

		c.ok("environments", "create", name)
		id := decode[[]struct{ EnvironmentID string }](t, c.ok("workspace", "show", slug, "--json"))[0].EnvironmentID
		matches(t, c.try("workspace", "reset", slug, "--environment", name, "--yes").Stderr, "Nothing to reset.*"+id)
		c.ok("workspace", "reset", slug, "--environment", id, "--yes")
		equal(t, "workspaces", c.ok("workspace", "show", slug, "--json"), "[]")
	})
}

func TestOverlappingRunsMergeFileByFile(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		slug := c.newScribe(`"workspace": {"persist": true}`)
		c.sh(slug, "mkdir dir; echo old | tee both theirs dir/doomed")
		id, finish := c.hold(slug, "echo last | tee both mine; rm -r dir")
		c.sh(slug, "echo first | tee both theirs dir/new")
		finish()
		equal(t, "the mix", c.sh(slug, "grep -r . | sort"), "both:last dir/new:first mine:last theirs:first")
		matches(t, c.try("runs", id, "--logs").Stdout, `overwritten or deleted its both\n`)

		stop := newCheckpoint(t)
		var racers []string
		for i := range 8 {
			racers = append(racers, c.start(slug, "--input", fmt.Sprintf(`{"sh": "touch racer-%d", "stop": %q}`, i, stop.URL)))
			receive(t, "a racer", stop.Reached)
		}
		stop.Open()
		for _, id := range racers {
			c.await(id)
		}
		equal(t, "racers that were saved", c.sh(slug, "ls racer-* | wc -l"), "8")
	})
}

func TestAResumedOrRetriedRunKeepsWhatOthersSaved(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		flow := newPkg(t, `"workspace": {"persist": true}`, program(`
			const show = () => fs.readdirSync(".").sort().map((name) => name + "=" + fs.readFileSync(name, "utf8")).join(" ");
			if (!input) return show();
			fs.appendFileSync("log", input);
			await step("note", () => fs.writeFileSync("note-" + input, ""));
			if (input !== "A") return;
			await humanInput({ key: "go", prompt: "Go on?", input: { kind: "text" } });
			if (await step("born", () => context.runId) === context.runId) {
				if (context.attempt === 1) process.exit(1);
				throw new Error(show());
			}
			fs.writeFileSync("late", "");
			return show();`))
		c.ok("deploy", flow.Dir)
		c.output(flow.Slug, "--input", `"0"`)
		id := c.start(flow.Slug, "--input", `"A"`)
		c.awaitStatus(id, "awaiting_input")
		c.output(flow.Slug, "--input", `"B"`)
		c.ok("respond", id, "go", "--value", "yes")
		equal(t, "the resumed run's files", c.await(id).Error.Message, "log=0A note-0= note-A=")
		c.output(flow.Slug, "--input", `"C"`)
		equal(t, "the retry's files", c.ok("runs", "retry", id), `"late= log=0A note-0= note-A="`)
		equal(t, "the saved files", c.output(flow.Slug), `"late= log=0ABC note-0= note-A= note-B= note-C="`)
	})
}

func TestARunThatFailsBeforeItHasCaughtUpLeavesItsEarlierSave(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		flow := newPkg(t, `"workspace": {"persist": true}`, program(`
			if (!input) return fs.readdirSync(".");
			if (context.attempt > 1 && input === "early") throw new Error("as asked");
			fs.writeFileSync(input, "");
			await humanInput({ key: "go", prompt: "Go on?", input: { kind: "text" } });
			if (context.attempt === 1) process.exit(1);
			fs.writeFileSync(input + "-end", "");
			throw new Error("as asked");`))
		c.ok("deploy", flow.Dir)
		for _, when := range []string{`"early"`, `"late"`} {
			id := c.start(flow.Slug, "--input", when)
			c.awaitStatus(id, "awaiting_input")
			c.ok("respond", id, "go", "--value", "yes")
			equal(t, "the failure", c.await(id).Error.Message, "as asked")
		}
		equal(t, "files", c.output(flow.Slug), `["early","late","late-end"]`)
	})
}

func TestNoRunUndoesAResetOrARollback(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		slug := c.newScribe(`"workspace": {"persist": true}`)
		c.sh(slug, "touch first")
		c.sh(slug, "touch second")
		for _, step := range []struct{ command, leaves string }{{"rollback " + slug + " 1", "first"}, {"reset " + slug + " --yes", ""}} {
			command := strings.Fields("workspace " + step.command)
			before := c.ok("workspace", "history", slug)
			id, finish := c.hold(slug, "touch unwanted")
			matches(t, c.fails(command...), "nothing was changed.*"+id, "--discard-in-flight")
			equal(t, "the history after a refusal", c.ok("workspace", "history", slug), before)

			matches(t, c.try(append(command, "--discard-in-flight")...).Stderr, "will save nothing: "+id)
			equal(t, "files for a later run", c.sh(slug, "ls; touch later"), step.leaves)
			equal(t, "status", finish().Status, "completed")
			matches(t, c.try("runs", id, "--logs").Stdout, `not saved \(error\).*reset or rolled back`)
			equal(t, "files", c.sh(slug, "ls"), strings.TrimSpace(step.leaves+" later"))
		}

		// A run's later attempts are discarded too, as they get its files back from checkpoints.
		stop := newCheckpoint(t)
		id := c.start(slug, "--input", fmt.Sprintf(`{"sh": "touch unwanted", "stop": %q, "die": true}`, stop.URL))
		receive(t, "the run's checkpoint", stop.Reached)
		c.ok("workspace", "reset", slug, "--yes", "--discard-in-flight")
		stop.Open()
		equal(t, "attempts", c.await(id).Attempt, 2)
		equal(t, "files", c.sh(slug, "ls"), "")
	})
}

func TestNoRetryUndoesAReset(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		flow := newPkg(t, `"workspace": {"persist": true}`, program(`if (!input) return fs.readdirSync(".");
			await step("write", () => fs.writeFileSync(input, ""));
			throw new Error("as asked");`))
		retry := func(id string) outcome { return c.try("runs", "retry", id, "--json") }
		before := c.run(flow.Dir, "--input", `"unwanted"`).ID
		c.ok("workspace", "reset", flow.Slug, "--yes")
		matches(t, retry(before).Stderr, "reset or rolled back since run "+before, "starts a new run")
		equal(t, "files", c.output(flow.Slug), "[]")

		after := c.run(flow.Slug, "--input", `"wanted"`).ID
		equal(t, "the retry of a later run", decode[run](t, retry(after).Stdout).Error.Message, "as asked")
		equal(t, "files", c.output(flow.Slug), `["wanted"]`)
	})
}

func TestHistoryDiffPullAndRollback(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		slug := c.newScribe(`"workspace": {"persist": true}`)
		for i := 1; i <= 22; i++ {
			c.sh(slug, fmt.Sprintf("rm -f only-*; echo %d | tee count only-%[1]d", i))
		}
		history := decode[[]struct{ Number int }](t, c.ok("workspace", "history", slug, "--json"))
		equal(t, "the history", fmt.Sprint(len(history), history[0], history[len(history)-1]), "20 {22} {3}")
		matches(t, c.ok("workspace", "diff", slug), `modified +count.*\ndeleted +only-21.*\nadded +only-22`)
		matches(t, c.ok("workspace", "diff", slug, "3", "10"), `modified +count +2 B to 3 B\nadded +only-10.*\ndeleted +only-3`)

		dir := filepath.Join(t.TempDir(), "new")
		c.ok("workspace", "pull", slug, dir, "--save", "3")
		pulled, err := os.ReadFile(filepath.Join(dir, "count"))
		must(t, err)
		equal(t, "the pulled file", string(pulled), "3\n")
		matches(t, c.fails("workspace", "pull", slug, dir), "not an empty directory")
		matches(t, c.fails("workspace", "rollback", slug, "2"), "no save 2", "3 to 22")
		c.ok("workspace", "rollback", slug, "3")
		equal(t, "files", c.sh(slug, "ls"), "count only-3")
		matches(t, c.ok("workspace", "history", slug), `23 .*rollback to 3`)
	})
}

func TestMemoryIsSavedUndeclaredAndItsIndexKeptCurrent(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		m := newModel(t, fakemodel.Anthropic, fakemodel.Steps(
			fakemodel.Call("memory_read", `{"path":"index.md"}`),
			fakemodel.Call("memory_write", `{"path":"index.md","content":"The tide turns at six."}`),
			fakemodel.Call("memory_write", `{"path":"../outside","content":"x"}`),
			fakemodel.Call("memory_list", `{}`),
			fakemodel.Text("noted")))
		flow := newPkg(t, "", m.withModel(`import { agent, shell } from "@trestle/sdk";
			export default async ({ sh, memory }) => {
				const { stdout } = await shell(sh ?? "true");
				return memory ? agent("hi", { ...MODEL, memory, builtins: "none" }) : stdout.trim();
			}`))
		c.output(flow.Dir, "--input", `{"memory": "deep/notes"}`)
		first := m.Requests()
		told := func(step int) string { return first[step].Last().ToolResults[0].Text }
		equal(t, "tools", strings.Join(first[0].Tools, " "), "memory_list memory_read memory_write")
		matches(t, first[0].System, "Your memory is empty")
		equal(t, "a missing file", told(1), "[Your memory has no file index.md.]")
		matches(t, told(2), `(?s)Your memory has changed.*index.md \(22 bytes\).*The tide turns at six`)
		matches(t, told(3), "outside the memory directory")
		equal(t, "the list, with no index after it", told(4), "index.md (22 bytes)")

		c.output(flow.Slug, "--input", `{"sh": "echo by the program > deep/notes/more; touch deep/lost"}`)
		equal(t, "files", c.output(flow.Slug, "--input", `{"sh": "find . -type f | sort | xargs"}`), `"./deep/notes/index.md ./deep/notes/more"`)
		c.output(flow.Slug, "--input", `{"memory": "deep/notes"}`)
		matches(t, m.Requests()[len(first)].System, `(?s)index.md \(22 bytes\)\nmore \(15 bytes\).*The tide turns at six.*<env>`)

		for _, bad := range []string{"../out", "/notes", `a\b`, ".", "link/notes"} {
			r := c.run(flow.Slug, "--input", `{"sh": "ln -s deep link", "memory": `+strconv.Quote(bad)+`}`)
			matches(t, r.Error.Code+" "+r.Error.Message, "^VALIDATION memory ")
		}
		c.ok("workspace", "reset", flow.Slug, "--yes")
		c.output(flow.Slug, "--input", `{"sh": "mkdir -p deep/notes; touch deep/notes/x"}`)
		equal(t, "workspaces once the directory is memory no more", c.ok("workspace", "show", flow.Slug, "--json"), "[]")
	})
}

func TestTheTriagersMemoryGrows(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		dir, size := example(t, "triager"), 0
		for _, want := range []string{`"bug".*\["exports.md","index.md"\]`, `"question".*"invoices.md"`, `"number":3,"label":"duplicate"`} {
			matches(t, c.output(dir, "--script", filepath.Join(dir, "model.script.jsonc")), want)
			now := decode[[]struct{ Head struct{ Bytes int } }](t, c.ok("workspace", "show", "triager", "--json"))[0].Head.Bytes
			if now <= size {
				t.Errorf("the workspace went from %d to %d bytes", size, now)
			}
			size = now
		}
		matches(t, c.ok("workspace", "diff", "triager"), "modified +notes/exports.md")
	})
}
