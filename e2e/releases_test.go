package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// project is a directory in the user's own, which has its workflow's slug as its name.
type project struct {
	*client
	slug string
}

func (p project) write(fields, source string) {
	p.t.Helper()
	dir := filepath.Join(p.home, p.slug)
	must(p.t, os.MkdirAll(dir, 0o755))
	must(p.t, os.WriteFile(filepath.Join(dir, "workflow.jsonc"), fmt.Appendf(nil, `{"slug": %q, %s}`, p.slug, fields), 0o644))
	must(p.t, os.WriteFile(filepath.Join(dir, "index.ts"), []byte(source), 0o644))
}

// elsewhere is the same user in a directory that has no project.
func (c *client) elsewhere() *client {
	other := c.with()
	other.home = c.t.TempDir()
	return other
}

func TestRunningADirectoryLeavesTheReleaseAlone(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		p, staging, hook, away := project{c, unique("shadow")}, unique("staging"), unique("hook"), c.elsewhere()
		dir := "./" + p.slug
		c.ok("environments", "create", staging)
		bearer := "Bearer " + c.ok("webhooks", "create", hook)
		caller := newPkg(t, "", program(`return workflows.call("`+p.slug+`", null);`))
		p.write(onHook(hook), `export default () => "released"`)
		c.ok("deploy", dir)

		p.write(`"triggers": [{"kind": "cron", "expr": "0 0 1 1 *"}]`, program(`return input ? workflows.call(context.workflowId, null) : "edited";`))
		matches(t, c.fails("run", p.slug, "-e", staging), "both a directory here and a deployed workflow", `write \./`+p.slug)
		matches(t, c.fails("deploy", dir, "--run", "-e", "misspelt"), `no environment "misspelt"`)
		tried := c.run(dir, "-e", staging, "--input", "true")
		equal(t, "what the edit gets when it calls itself", string(tried.Output), `"edited"`)
		matches(t, tried.Stderr, "version 2 of "+p.slug+". Version 1 stays released")
		byWord := c.run(p.slug)
		equal(t, "the word, in its directory", string(byWord.Output), `"edited"`)
		matches(t, byWord.Stderr, `Taking the directory \./`+p.slug)

		equal(t, "the slug", away.output(p.slug), `"released"`)
		equal(t, "another workflow's call", c.output(caller.Dir), `"released"`)
		before := len(c.runsOf(p.slug))
		c.deliver("/hooks/"+hook, "{}", "Authorization", bearer)
		equal(t, "the webhook's run", string(c.nthRun(p.slug, before+1).Output), `"released"`)
		equal(t, "schedules", c.ok("schedules", "--workflow", p.slug, "--json"), "[]")

		matches(t, c.ok("deploy", dir, "--dry-run"), "version 2")
		matches(t, c.ok("deploy", dir), "Deployed .*version 2")
		equal(t, "the slug after a deploy", away.output(p.slug), `"edited"`)
		matches(t, c.ok("schedules", "--workflow", p.slug), `0 0 1 1 \*`)
	})
}

func TestAWorkflowThatNobodyDeployedHasItsSlugAndNoTriggers(t *testing.T) {
	t.Parallel()
	c := sharedDev(t)
	p, away := project{c, unique("draft")}, c.elsewhere()
	for _, output := range []string{"1", "2"} {
		p.write(`"triggers": [{"kind": "cron", "expr": "0 0 1 1 *"}]`, "export default () => "+output)
		matches(t, c.run(p.slug).Stderr, "triggers of "+p.slug+" do not fire until")
		equal(t, "the slug", away.output(p.slug), output)
	}
	matches(t, c.ok("workflows", "list", p.slug), p.slug+` .*2 +enabled +never`)
	equal(t, "schedules", c.ok("schedules", "--workflow", p.slug, "--json"), "[]")
	matches(t, c.ok("deploy", p.slug), "Deployed .*version 2")
	matches(t, c.ok("schedules", "--workflow", p.slug), `0 0 1 1 \*`)

	p.write(`"triggers": [{"kind": "manual"}]`, `export default () => { throw new Error("a draft"); }`)
	matches(t, c.fails("runs", "retry", c.run("./"+p.slug).ID, "--latest"), "version 3, which is newer than the released version 2")
}

func TestAVersionThatIsTriedDropsNoneOfTheReleasesFiles(t *testing.T) {
	t.Parallel()
	c := sharedDev(t)
	p, away := project{c, unique("keeper")}, c.elsewhere()
	keeping := func(paths string) {
		p.write(`"triggers": [{"kind": "manual"}], "workspace": {"persist": `+paths+`}`, scribe)
	}
	keeping(`["a", "b"]`)
	c.ok("deploy", p.slug)
	away.sh(p.slug, "touch a b")
	keeping(`["a", "c"]`)
	c.sh("./"+p.slug, "touch c")
	equal(t, "the files of the release's next run", away.sh(p.slug, "ls"), "a b c")
	c.ok("deploy", p.slug)
	away.sh(p.slug, "true")
	equal(t, "the files once it is released", away.sh(p.slug, "ls"), "a")
}

func TestChatWithADirectoryLeavesTheReleaseAlone(t *testing.T) {
	t.Parallel()
	c, slug := sharedDev(t), unique("talk")
	saying := func(word string) string {
		return declared(t, `export default Chain({ id: "`+slug+`", steps: [node("say", () => "`+word+`")] });`)
	}
	c.ok("deploy", saying("released"))
	matches(t, c.spawn("hello\n", "chat", saying("edited")).wait().Stdout, "edited")
	matches(t, c.spawn("hello\n", "chat", slug).wait().Stdout, "released")
}

func TestARunInAnotherEnvironmentSupersedesNone(t *testing.T) {
	t.Parallel()
	c, staging, stop := sharedDev(t), unique("staging"), newCheckpoint(t)
	c.ok("environments", "create", staging)
	flow := newPkg(t, `"concurrency": {"mode": "latest_wins"}`, stop.waiter())
	c.start(flow.Dir)
	receive(t, "the first run", stop.Reached)
	ids := []string{c.start(flow.Slug), c.start(flow.Slug, "-e", staging), c.start(flow.Slug, "-e", staging)}
	stop.Open()
	var statuses []string
	for _, id := range ids {
		statuses = append(statuses, c.await(id).Status)
	}
	equal(t, "the base's run and staging's two", strings.Join(statuses, " "), "completed cancelled completed")
}
