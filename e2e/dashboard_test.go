package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

const markup = `<img src=x onerror="window.hit=1"><script>window.hit=1</script>`

func TestTheDashboardFollowsARun(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		stop := newCheckpoint(t)
		m := newModel(t, fakemodel.Anthropic, fakemodel.Steps(
			callAll("apply_patch", `{"patch":"*** Begin Patch\n*** Update File: notes.txt\n@@\n-draft\n+final\n*** End Patch"}`, "wait", "{}"), fakemodel.Text("All done "+markup)))
		flow := newPkg(t, `"workspace": {"persist": true}, "triggers": [{"kind": "manual"}, {"kind": "cron", "expr": "0 9 1 1 *", "input": `+longID+`}]`, m.withModel(fmt.Sprintf(`
			import fs from "node:fs"; import { agent, artifacts, humanInput, parallel, phase, shell } from "@trestle/sdk";
			export default async (input) => {
				phase("Write"); fs.writeFileSync("notes.txt", "draft\n"); console.log(input.say);
				const built = shell("printf 'half\\r\\e[1mcompiled\\n'; sleep 1.5");
				await agent("Finish the notes.", { ...MODEL, name: "editor", tools: [{ name: "wait", description: "w", inputSchema: {}, execute: () => fetch(%q).then(() => "waited") }] });
				await built; phase("Publish"); await parallel([() => Promise.reject("Lost " + input.say)]);
				const { value } = await humanInput({ key: "publish", prompt: "Publish? " + input.say, input: { kind: "choice", options: ["yes", "no"] } });
				await artifacts.write("notes.txt", "text/plain", fs.readFileSync("notes.txt"));
				return { value, big: "12345678901234567890" };
			};`, stop.URL)), "README.md", "# Notes\n\n**Bold** "+markup+"\n\n[bad](javascript:hit=1) ![tracker](https://example.com/x.png)\n\n| a |\n|-|\n| cell |\n")
		c.ok("deploy", flow.Dir)
		v := visit(t, c.URL)
		v.signIn(c.Token)
		harmless := func() {
			t.Helper()
			equal(t, "markup", v.eval(`[window.hit, document.querySelectorAll("main :is(img, script, a[href^=javascript])").length]`), "[null,0]")
		}

		v.open("workflows/"+flow.Slug, "Bold", "cell", "tracker")
		harmless()
		v.look("workflow")
		v.write("Input", "{not JSON")
		v.press("Run")
		v.until("a refusal", `document.querySelector("form [role=alert]")?.innerText.includes("JSON")`)
		v.write("Input", fmt.Sprintf(`{"say": %q}`, markup))
		v.press("Run")
		v.sees("running", "Finish the notes.", "-draft", "+final", "wait")
		v.look("run-live")
		v.reach("Cancel run")
		c.steer(decode[[]run](t, c.ok("runs", "--workflow", flow.Slug, "--json"))[0].ID, "Be brief "+markup)
		stop.Open()
		v.sees("owner: Be brief "+markup, "All done "+markup, "Publish? "+markup, "awaiting input", "branch 0 of parallel()", "Lost "+markup)
		equal(t, "the focus after the page has changed", v.eval("document.activeElement.innerText.slice(0, 20)"), `"Cancel run"`)
		harmless()
		v.look("run-asks")
		v.press("yes")
		v.sees("completed", "Question: publish", "200 in")
		v.press("Log")
		v.sees(markup, "$ printf", "> compiled")
		harmless()
		v.look("run-log")
		v.press("Input and output")
		v.sees(`"value": "yes"`)
		v.press("Artifacts")
		v.press("Download")
		v.look("run-artifacts")
		eventually(t, "the artifact is downloaded", func() bool {
			got, _ := os.ReadFile(filepath.Join(v.downloads, "notes.txt"))
			return string(got) == "final\n"
		})

		v.open("runs?status=completed&workflow="+flow.Slug, "Environment", "completed")
		v.open("runs?status=failed&workflow="+flow.Slug, "No run matches.")
		v.open("workflows/"+flow.Slug+"/triggers", "0 9 1 1 *", "Jan 1", longID)
		v.look("triggers")
		v.press("Pause")
		v.sees("paused")
		must(t, os.WriteFile(filepath.Join(flow.Dir, "src/index.ts"), []byte(`import fs from "node:fs"; export default () => fs.writeFileSync("notes.txt", "spoiled");`), 0o644))
		c.output(flow.Dir)
		v.open("workflows/"+flow.Slug+"/versions", "1 released", "sha256:")
		v.look("versions")
		v.open("workflows/"+flow.Slug+"/workspaces", "History in base", "7 B")
		v.look("workspaces")
		v.press("Roll back")
		v.sees("Later runs will start from save 1.")
		v.press("Roll back")
		v.sees("Rollback to 1")
		v.press("Reset")
		v.sees("for good")
		v.look("confirm")
		v.press("Reset")
		v.sees("No run has saved files.")
		v.press("Disable")
		v.sees("disabled")
		matches(t, c.fails("run", flow.Slug), "disabled")
	})
}

func TestTheDashboardFromItsFirstLink(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, nil)
	var ticket string
	eventually(t, "the link is printed", func() bool {
		ticket = regexp.MustCompile(`ticket/\w+`).FindString(c.Dev.Log())
		return ticket != ""
	})
	v := visit(t, c.URL)
	v.open("", "Sign in")
	v.look("sign-in")
	v.write("API key", "trestle_key_WRONG")
	v.press("Sign in")
	v.until("a refusal", `!!document.querySelector("[role=alert]")`)
	v.eval(`localStorage.setItem("trestle.proof", "of an earlier server")`)
	v.open(ticket, "No workflows yet", "default · owner")
	v.open(ticket, "No workflows yet", "default · owner") // The used link signs nobody out.
	v.open("settings/constructor", "no such page")
	pages := map[string][2]string{
		"workflows": {"No workflows yet", "ship-feature"}, "runs": {"No runs yet", "awaiting input"}, "inbox": {"Nothing waits", "Release 2 new lines?"},
		"usage": {"Nothing has run", "ship-feature"}, "settings": {"only the base", "staging"}, "settings/variables": {"no variable", "REGION"},
		"settings/secrets": {"no secret", "cannot be read"}, "settings/providers": {"no model provider", "mine"},
		"settings/webhooks": {"no webhook", "/hooks/"}, "settings/keys": {"owner", "reader"}, "settings/workers": {"online", "online"},
	}
	tour := func(i int, state string) {
		for page, sees := range pages {
			v.open(page, sees[i])
			v.look(strings.ReplaceAll(page, "/", "-") + "-" + state)
		}
	}
	tour(0, "empty")

	for _, add := range [][]string{
		{"settings", "Add", "staging"}, {"settings/variables", "Save", "REGION", "Value", "north"}, {"settings/secrets", "Save", "TOKEN", "Value", "hunter2-hunter2"},
		{"settings/providers", "Save", "mine", "API key", "hunter2-hunter2", "Base URL", models.URL}, {"settings/webhooks", "Add", "pushes"}, {"settings/keys", "Make", "reader"},
	} {
		v.open(add[0], pages[add[0]][0])
		v.write("Name", add[2])
		for i := 3; i < len(add); i += 2 {
			v.write(add[i], add[i+1])
		}
		if v.press(add[1]); len(add) == 3 && add[0] != "settings" {
			v.sees("not shown again")
			v.press("Close")
		}
		v.sees(add[2])
		equal(t, "a secret stays on "+add[0], v.eval(`document.body.outerHTML.includes("hunter2") || [...document.querySelectorAll("input, textarea")].some((e) => e.value)`), "false")
	}
	matches(t, c.ok("variables"), "REGION +north")

	dir := example(t, "ship-feature")
	id := c.start(dir, "--script", filepath.Join(dir, "model.script.jsonc"))
	c.awaitGate(id, "")
	tour(1, "full")
	v.open("workflows/ship-feature", "Definition")
	v.look("workflow-flow")
	v.open("runs/"+id, "[1] attempt", "Release 2 new lines?")
	v.press("coder")
	v.sees(`"goal":"make a `)
	v.look("run-flow")
	v.press("Graph")
	v.sees("loop · 2 done", "switch · running")
	v.press("Theme")
	v.look("run-graph-dark")
	v.press("Theme")
	v.press("deny")
	v.sees("tool.denied at ship/decide/safe")
	v.look("run-failed")
	v.press("Retry")
	v.sees("Retry of")
	v.press("Cancel run")
	v.sees("is cut off")
	v.press("Cancel run")
	v.sees("cancelled")

	demo := example(t, "fix-the-tests")
	v.open("runs/"+c.run(demo, "--script", filepath.Join(demo, "model.script.jsonc")).ID, "completed", "a - b")
	v.look("run-demo")
	v.press("Children")
	v.sees("The run has started no other.")
	v.look("run-children-empty")
	child := newPkg(t, "", echo)
	c.ok("deploy", child.Dir)
	v.open("runs/"+c.run(newPkg(t, "", program(fmt.Sprintf(`await workflows.call(%q);`, child.Slug))).Dir).ID, "completed")
	v.press("Children")
	v.sees("Environment", child.Slug)
	v.look("run-children")
	v.open("runs/"+c.run(newPkg(t, "", program(`await shell("exit 3"); if (context.attempt === 1) process.exit(1);`)).Dir).ID, "completed")
	v.press("Calls")
	v.sees("$ exit 3: exit 3 (", "Replayed: $ exit 3: exit 3")
	v.look("run-calls")
	browsing := c.start(newPkg(t, "", `import { computer, humanInput } from "@trestle/sdk"; export default async () => {
		await (await computer.openBrowser()).eval("document.body.innerText = 'A page'"); await humanInput({ prompt: "Which?", input: { kind: "multiselect", options: ["a", "b"] } }); };`).Dir)
	v.open("runs/"+browsing, "Which?")
	v.until("the browser's screen", `document.querySelector(".screens img")?.naturalWidth > 0`)
	v.look("run-browser")
	v.press("Answer")
	v.sees("completed")

	v.open("runs/"+c.run(newPkg(t, "", `import { phase } from "@trestle/sdk";
		export default () => { for (let i = 1; i <= 40000; i++) { phase("phase " + i); if (i % 4 === 0) console.log("line " + i); } };`).Dir).ID, "completed")
	v.until("the timeline's end", `(document.querySelector(".work .virtual").scrollTop = 1e9, document.body.innerText.includes("phase 40000"))`)
	v.press("Log")
	v.sees("line 40000")
	v.eval(`document.querySelector(".log .virtual").scrollTop = 26 * 5000`)
	v.sees("line 20020")
	equal(t, "few elements for 50,000 events", v.eval(`document.querySelectorAll("*").length < 1000`), "true")

	// What the browser holds is useless to a script, to another site and to another port.
	equal(t, "scripts see the key", v.eval(`(document.cookie + JSON.stringify(localStorage)).includes("trestle_")`), "false")
	equal(t, "the cookie alone", v.eval(`fetch("/trestle.auth.v1.KeyService/WhoAmI", { method: "POST", headers: { "Content-Type": "application/json" }, body: "{}" }).then((r) => r.status)`), "401")
	req, err := http.NewRequestWithContext(bounded(t), http.MethodPost, c.URL+"/sign-in", strings.NewReader(`{"key": "`+c.Token+`"}`))
	must(t, err)
	req.Header.Set("Sec-Fetch-Site", "cross-site")
	resp, err := http.DefaultClient.Do(req)
	must(t, err)
	must(t, resp.Body.Close())
	equal(t, "signing in from another site", resp.StatusCode, http.StatusForbidden)
	c.Dev.Kill()
	v.sees("may be out of date")
	must(t, c.Dev.Start())
	v.until("the page to catch up", `!document.body.innerText.includes("out of date")`)
	v.press("Sign out")
	v.sees("API key")
	v.open(ticket, "has been used")
}
