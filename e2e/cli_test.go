package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDeployMakesVersionsAndAFailedOneChangesNothing(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		flow := newPkg(t, "", "export default (_, context) => context.workflowVersion", "README.md", "# About it")
		write := func(name, text string) { must(t, os.WriteFile(filepath.Join(flow.Dir, name), []byte(text), 0o644)) }
		matches(t, c.ok("deploy", flow.Dir, "--dry-run"), "version 1 .*dry run")
		matches(t, c.fails("run", flow.Slug), "no workflow")
		matches(t, c.ok("deploy", flow.Dir), "Deployed .*version 1")
		matches(t, c.ok("deploy", flow.Dir), "unchanged at version 1")
		write("README.md", "# More about it")
		equal(t, "deploy --run", c.ok("deploy", flow.Dir, "--run"), "2")

		write("src/index.ts", "export default () => {\n  return (;\n}")
		matches(t, c.fails("deploy", flow.Dir), `src/index.ts:2`)
		write("src/index.ts", "export default () => 3")
		write("workflow.jsonc", "{\n\"slug\": \""+flow.Slug+"\",\n\"triggers\": [],\n\"colour\": 1}")
		matches(t, c.fails("deploy", flow.Dir), `workflow.jsonc:3.*triggers`, `workflow.jsonc:4.*colour`)
		write("workflow.jsonc", `{"slug": "`+flow.Slug+`", "triggers": [{"kind": "linear", "event": "issue.created"}]}`)
		matches(t, c.fails("deploy", flow.Dir), `does not support.*linear`)

		equal(t, "the serving version", c.output(flow.Slug), "2")
		matches(t, c.ok("workflows", "show", flow.Slug), "Version: +2", "# More about it")
		matches(t, c.ok("workflows", "show", flow.Slug, "--source"), "==> src/index.ts <==\n.*workflowVersion")
		matches(t, c.ok("workflows", "-q", flow.Slug), "(?m)^"+flow.Slug+"$")
	})
}

func TestARunKeepsTheVersionThatItStartedWith(t *testing.T) {
	t.Parallel()
	c, flow := alone(t), newPkg(t, "", `export default () => "old"`)
	queued := c.try("run", flow.Dir, "--no-wait")
	matches(t, queued.Stderr, "stays queued until `trestle dev`")
	must(t, os.WriteFile(filepath.Join(flow.Dir, "src/index.ts"), []byte(`export default () => "new"`), 0o644))
	equal(t, "a later run", c.output(flow.Dir), `"new"`)
	id := strings.TrimSpace(queued.Stdout)
	equal(t, "the run that another command left", c.show(id).Status, "queued")

	dev := c.spawn("", "dev", "--listen", "127.0.0.1:0")
	eventually(t, "dev is ready", func() bool { return strings.Contains(dev.stderr.String(), "is ready") })
	equal(t, "its output", string(c.await(id).Output), `"old"`)
	matches(t, c.ok("whoami"), `Server: +http://127`)
	matches(t, c.fails("dev", "--listen", "127.0.0.1:0"), "another `trestle dev`")
	file := filepath.Join(c.Env["TRESTLE_DATA_DIR"], "server.json")
	info, err := os.Stat(file)
	must(t, err)
	equal(t, "the mode of server.json", info.Mode().Perm(), 0o600)

	must(t, dev.Process.Kill())
	dev.wait()
	matches(t, c.ok("whoami"), `Server: +none`)
}

func TestJSONNeverShowsAnUnreadInputAsNull(t *testing.T) {
	t.Parallel()
	c, flow := sharedDev(t), newPkg(t, inPool(unique("empty")), echo)
	id := c.start(flow.Dir, "--input", `{"a": 1}`)
	matches(t, c.ok("runs", id, "--json"), `"input":\{"a":1\}`)
	for _, printed := range []string{c.ok("runs", "--workflow", flow.Slug, "--json"), c.ok("cancel", id, "--json")} {
		if matches(t, printed, id); strings.Contains(printed, `"input"`) || strings.Contains(printed, `"output"`) {
			t.Errorf("a field that was not read has a value: %s", printed)
		}
	}
}

func TestBuildIsReproducible(t *testing.T) {
	t.Parallel()
	c, flow := alone(t), newPkg(t, "", echo)
	first := c.ok("build", flow.Dir)
	matches(t, first, `^sha256:[0-9a-f]{64} `+flow.Slug+`.tgz$`)
	moved := filepath.Join(t.TempDir(), "elsewhere")
	must(t, os.CopyFS(moved, os.DirFS(flow.Dir)))
	equal(t, "the second build", c.ok("build", moved), first)
	matches(t, c.tool("sha256sum", filepath.Join(c.home, flow.Slug+".tgz")), first[7:71])
}

func TestCancel(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		stop := newCheckpoint(t)
		flow := newPkg(t, "", stop.waiter())
		id := c.start(flow.Dir)
		receive(t, "the program", stop.Reached)
		matches(t, c.fails("workflows", "delete", flow.Slug, "--yes"), "has not ended")
		c.ok("cancel", id)
		if r := c.await(id); r.Status != "cancelled" || r.Error.Code != "CANCELLED" || r.EndTime == "" {
			t.Errorf("run = %+v", r)
		}
		matches(t, kinds(c.events(id)), "cancelling cancelled$")

		waiting := c.spawn("", "run", flow.Slug, "--json")
		receive(t, "the program", stop.Reached)
		must(t, waiting.Process.Signal(os.Interrupt))
		out := waiting.wait()
		equal(t, "the status after Ctrl-C", decode[run](t, out.Stdout).Status, "cancelled")
		equal(t, "the exit code", out.Code, 130)

		stop.Open()
		matches(t, c.fails("cancel", c.run(flow.Slug).ID), "already ended")
		equal(t, "cancelled runs", len(decode[[]run](t, c.ok("runs", "--workflow", flow.Slug, "--status", "Cancelled", "--json"))), 2)
		matches(t, c.fails("workflows", "delete", flow.Slug), "--yes")
		c.ok("workflows", "delete", flow.Slug, "--yes")
		matches(t, c.fails("runs", id), "no run")
	})
}

func TestCommandsWithNoServerWorkSideBySide(t *testing.T) {
	t.Parallel()
	c, stop := alone(t), newCheckpoint(t)
	flow := newPkg(t, "", stop.waiter())
	// All three find the data directory empty.
	commands := []*process{c.spawn("", "run", flow.Dir), c.spawn("", "run", flow.Dir), c.spawn("", "run", flow.Dir)}
	for range commands {
		receive(t, "a program", stop.Reached)
	}
	c.ok("cancel", strings.Fields(strings.SplitAfter(commands[0].stderr.String(), "Run ")[1])[0])
	equal(t, "the exit code of the cancelled one", commands[0].wait().Code, 1)
	must(t, commands[1].Process.Signal(os.Interrupt))
	equal(t, "the exit code of the interrupted one", commands[1].wait().Code, 130)
	stop.Open()
	last := commands[2].wait()
	equal(t, "the third", last.Stdout, "1\n")
	if strings.Contains(last.Stderr, "WARN") {
		t.Errorf("a good run warned:\n%s", last.Stderr)
	}
}

func TestAnEnvironmentLiesOverTheBase(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		env, name := unique("staging"), strings.ReplaceAll(unique("SETTING"), "-", "_")
		flow := newPkg(t, `"permissions": {"secrets": [{"name": "`+name+`"}]}`, `import { secrets } from "@trestle/sdk";
			export default async (_, { environment }) => [environment?.name, process.env.`+name+`, (await secrets.get("`+name+`")).length];`)
		c.ok("environments", "create", env)
		c.ok("variables", "set", name, "base")
		equal(t, "exit code", c.spawn("\uFEFF12345\r\n", "secrets", "set", name).wait().Code, 0)
		equal(t, "with nothing of its own", c.output(flow.Dir, "--environment", env), `["`+env+`","base",5]`)
		c.ok("variables", "set", name, "own", "--environment", env)
		c.ok("secrets", "set", name, "--environment", env, "--from-file", filepath.Join(writeFiles(t, "key", "123\n567\n"), "key"))
		equal(t, "with its own", c.output(flow.Slug, "--environment", env), `["`+env+`","own",8]`)
		equal(t, "the base", c.output(flow.Slug), `[null,"base",5]`)
		matches(t, c.ok("secrets", "--environment", env), name)
		matches(t, c.ok("variables", "list", "--environment", env, "--json"), `"value":"own"`)

		c.ok("environments", "delete", env, "--yes")
		matches(t, c.fails("run", flow.Slug, "--environment", env), env)
		c.ok("secrets", "delete", name, "--yes")
		c.ok("variables", "delete", name, "--yes")
		equal(t, "with no secret", c.run(flow.Slug).Error.Code, "SECRET_MISSING")
	})
}

func TestInputIsReadAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	c, flow := sharedDev(t), newPkg(t, "", echo)
	for _, ending := range []string{"\r\n", "\r"} {
		saved := filepath.Join(writeFiles(t, "in.json", strings.ReplaceAll("\uFEFF{\n  \"b\": 1, // first\n  \"a\": [2,],\n} // end", "\n", ending)), "in.json")
		equal(t, "output", c.output(flow.Dir, "--input", "@"+saved), `{"b":1,"a":[2]}`)
	}
	matches(t, c.fails("run", flow.Slug, "--input", "{name: 1}"), "--input is not JSON: line 1", "hint:")
}

func TestAProgramCannotSteerTheTerminal(t *testing.T) {
	t.Parallel()
	r := sharedDev(t).run(newPkg(t, "", `export default () => { console.log("\x1b[31mred\x1b]0;title\x07"); throw new Error("\x1b[2J"); }`).Dir)
	if strings.ContainsAny(r.Stderr, "\x1b\x07") || !strings.Contains(r.Stderr, "| red") {
		t.Errorf("progress = %q", r.Stderr)
	}
}

func TestMistakesAtTheCommandLineNameTheFix(t *testing.T) {
	t.Parallel()
	c, flow := alone(t), newPkg(t, "", echo)
	for want, args := range map[string][]string{
		`DIR\|SLUG is missing(?s).*--help`:    {"run"},
		`has no command "sett"`:               {"secrets", "sett"},
		`--input is for a run(?s).*--run`:     {"deploy", flow.Dir, "--input", "1"},
		`--follow is for one run`:             {"runs", "--follow"},
		`no/such/dir`:                         {"run", "no/such/dir"},
		`not the address of a Trestle server`: {"runs", "--url", "localhost", "--token", "x"},
		`--ca-file .* not encrypted`:          {"runs", "--url", "http://127.0.0.1:1", "--ca-file", "ca.pem"},
		`trestle certs`:                       {"serve", "runner", "--admin-listen", ""},
		`--url and --token`:                   {"worker"},
		`exactly one way(?s).*-addr`:          {"worker", "--url", "http://127.0.0.1:1", "--token", "x", "--runner-addr", "127.0.0.1:1"},
	} {
		matches(t, c.fails(args...), want)
	}
	matches(t, c.with("TRESTLE_NODE", "no-such-node").fails("run", flow.Dir), `no-such-node`, `hint: .*Node`)
	matches(t, c.with("TRESTLE_LEASE", "soon").fails("runs"), `TRESTLE_LEASE`)
	matches(t, c.try("run", "nope", "--json").Stdout, `^\{"error":\{"code":"NOT_FOUND"`)
}
