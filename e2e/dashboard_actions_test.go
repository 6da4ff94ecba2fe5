package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/services/computer/chromium"
)

// The parts share one server and one browser, as those take the most time.
func TestTheDashboardDoesOnlyWhatWasMeant(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, nil)
	v := visit(t, c.URL)
	v.signIn(c.Token)
	for _, part := range []struct {
		name string
		test func(*testing.T, *client, *visitor)
	}{
		{"a closed question stays in place", closedQuestionsStay},
		{"a double click acts once", doubleClicksActOnce},
		{"the choice of environment stays", environmentChoiceStays},
		{"a provider keeps its key", providerKeepsItsKey},
		{"a secret loses its final line break", secretLosesFinalBreak},
		{"no run undoes a reset or a rollback", rewindsAreNotUndone},
		{"a dialog ends with its page", dialogEndsWithItsPage},
		{"many tabs hold back no call", manyTabsHoldBackNoCall},
		{"a trial is not shown as released", trialIsNotShownAsReleased},
		{"an environment is not mistaken for the base", environmentIsNotTheBase},
		{"a viewer sees only the names of variables", viewerSeesOnlyNames}, // It leaves the browser a viewer.
	} {
		t.Run(part.name, func(t *testing.T) { part.test(t, c.client(t), v.newTab(t)) })
	}
}

func closedQuestionsStay(t *testing.T, c *client, v *visitor) {
	flow := newPkg(t, "", `import { humanInput } from "@trestle/sdk";
		export default async (prompt) => (await humanInput({ key: "go", prompt, input: { kind: "choice", options: ["approve", "deny"] } })).value;`)
	c.ok("deploy", flow.Dir)
	var ids []string
	for i := range 4 {
		ids = append(ids, c.start(flow.Slug, "--input", fmt.Sprintf(`"Refund %d?"`, i)))
		c.awaitGate(ids[i], "")
	}
	v.open("inbox", "Refund 3?")
	const places = `[...document.querySelectorAll(".gate button")].map((e) => e.getBoundingClientRect().top + scrollY)`
	before := v.eval(places)

	first := v.locate("approve", 0)
	v.click(first, 1)
	equal(t, "the first answer", string(c.await(ids[0]).Output), `"approve"`)
	v.sees("owner answered “approve”")
	v.click(first, 2)

	// Someone else is faster, and the page hears of it only from the refusal of its own answer.
	v.eval(`document.querySelectorAll(".gate input")[1].focus()`)
	v.call("Input.insertText", chromium.Args{"text": "only half"}, nil)
	release := v.holdBack("ListGates")
	c.with("TRESTLE_TOKEN", c.ok("keys", "create", "alice")).ok("respond", ids[1], "go", "--value", "deny")
	v.click(v.locate("approve", 1), 1)
	v.sees("Yours came too late. alice answered “deny”")
	release()
	c.ok("cancel", ids[2])
	v.sees("Its run no longer asks this.")

	equal(t, "the buttons' places", v.eval(places), before)
	equal(t, "the draft", v.eval(`document.querySelectorAll(".gate input")[1].value`), `"only half"`)
	equal(t, "the cards that take an answer", v.eval(`[...document.querySelectorAll(".gate")].map((e) => !!e.querySelector("button:enabled"))`),
		"[false,false,false,true]")
	equal(t, "the last run", c.show(ids[3]).Status, "awaiting_input")
	v.look("inbox-closed")

	v.open("runs/"+ids[3], "Refund 3?")
	cancel := v.locate("Cancel run", 0)
	c.ok("respond", ids[3], "go", "--value", "neither")
	v.sees("completed", "owner answered “neither”")
	equal(t, "the place of Cancel once the run has ended", v.locate("Cancel run", 0), cancel)
	v.look("run-answered")
}

func doubleClicksActOnce(t *testing.T, c *client, v *visitor) {
	flow := newPkg(t, `"triggers": [{"kind": "manual"}, {"kind": "cron", "expr": "0 9 1 1 *"}]`, `export default () => { throw new Error("as ever"); };`)
	c.ok("deploy", flow.Dir)
	runs := func() int { return len(decode[[]run](t, c.ok("runs", "--workflow", flow.Slug, "--json"))) }

	v.open("workflows/"+flow.Slug, "Start a run")
	for i, label := range []string{"Run", "Retry"} {
		// The first answer is lost, so the person tries again.
		v.eval(`{ const real = fetch; window.fetch = async (path, ...rest) => {
			const response = await real(path, ...rest);
			if (!/(Start|Retry)Run$/.test(path)) return response;
			window.fetch = real;
			throw new TypeError("lost");
		}; }`)
		v.press(label)
		v.sees("cannot be reached")
		if label == "Retry" {
			v.press("Close")
		}
		// The second click comes when the run has started and its page has yet to be drawn.
		place, release := v.locate(label, 0), v.holdBack("GetRun")
		v.click(place, 1)
		v.until("the next page to be asked for", `document.querySelector("main").ariaBusy`)
		v.click(place, 2)
		release()
		v.sees("failed", "as ever")
		equal(t, "runs after "+label, runs(), i+1)
	}

	v.open("workflows/"+flow.Slug+"/triggers", "0 9 1 1 *")
	for _, toggle := range [][2]string{{"Pause", "Resume"}, {"Disable", "Enable"}} {
		place := v.locate(toggle[0], 0)
		v.click(place, 1)
		v.click(v.locate(toggle[1], 0), 2)
		equal(t, "buttons at work after the second click on "+toggle[0], v.eval(`document.querySelectorAll("[aria-busy]").length`), "0")
		v.sees(toggle[1])
	}
	matches(t, c.fails("run", flow.Slug), "disabled")

	// A touch screen counts each tap as the first.
	v.eval(`for (const _ of [1, 2]) [...document.querySelectorAll("button")].find((e) => e.innerText === "Theme")
		.dispatchEvent(new MouseEvent("click", { detail: 1, bubbles: true }))`)
	equal(t, "the theme after a double tap", v.eval(`localStorage.getItem("trestle.theme")`), `"dark"`)
	v.press("Theme")
}

// secretReader deploys a workflow that returns the JSON of a secret, spelt out so that it is not redacted.
func secretReader(t *testing.T, c *client, name string) (read func(flags ...string) string) {
	flow := newPkg(t, fmt.Sprintf(`"permissions": {"secrets": [{"name": %q}]}`, name), fmt.Sprintf(`import { secrets } from "@trestle/sdk";
		export default async () => [...await secrets.get(%q)];`, name))
	c.ok("deploy", flow.Dir)
	return func(flags ...string) string {
		return strings.Join(decode[[]string](t, c.output(flow.Slug, flags...)), "")
	}
}

func environmentChoiceStays(t *testing.T, c *client, v *visitor) {
	c.ok("environments", "create", "prod")
	c.ok("secrets", "set", "TOKEN", "--value", "of the base")
	c.ok("variables", "set", "REGION", "north")
	token := secretReader(t, c, "TOKEN")

	v.open("settings/variables", "REGION")
	v.reach("Environment\n")
	v.call("Input.dispatchKeyEvent", chromium.Args{"type": "keyDown", "key": "ArrowDown", "windowsVirtualKeyCode": 40}, nil)
	v.until("the choice", `location.hash.endsWith("prod")`)
	for _, tab := range [][2]string{{"Keys", "Make a key"}, {"Secrets", "Set a secret"}} {
		v.press(tab[0])
		v.sees(tab[1])
	}
	equal(t, "the picker", v.eval(`document.querySelector("select").value`), `"prod"`)
	v.sees("Set a secret in prod")
	for _, choice := range []string{"", "prod"} { // The person leaves before the page has heard of its new address.
		v.eval(`{ const picker = document.querySelector("select");
			picker.value = %q; picker.dispatchEvent(new Event("change")); location.hash = "#/settings/keys"; }`, choice)
		v.sees("Make a key")
		v.press("Secrets")
		v.sees("Set a secret in " + cmp.Or(choice, "the base"))
	}
	save := func(value string) {
		v.write("Name", " TOKEN ")
		v.write("Value", value)
		v.press("Save in prod")
	}
	save("first")
	v.sees("cannot be read")
	save("declined")
	v.sees("Replace the secret TOKEN in prod?")
	v.look("secret-replace")
	v.press("Go back")
	equal(t, "prod's secret", token("--environment", "prod"), "first")
	save("second")
	v.press("Replace")
	v.until("the form to be emptied", `!document.querySelector("textarea").value`)
	equal(t, "prod's secret", token("--environment", "prod"), "second")

	v.write("Hosts", "API.example.test, example.test")
	save("second")
	v.press("Replace")
	v.sees("These workflows now get only a placeholder for TOKEN")
	v.press("Close")
	v.sees("Brokered to API.example.test, example.test")
	equal(t, "a program has the value", token("--environment", "prod") == "second", false)
	v.press("Unbind")
	v.sees("Programs will then get its value")
	v.press("Unbind")
	v.sees("cannot be read")
	equal(t, "prod's secret", token("--environment", "prod"), "second")

	v.press("Delete")
	v.sees("Delete the secret TOKEN from prod? Runs in prod will get the base's value instead.")
	v.press("Delete")
	v.sees("There is no secret set in prod.")
	equal(t, "the secret that prod gets", token("--environment", "prod"), "of the base")

	v.press("Environments")
	v.press("Delete")
	v.sees("This deletes prod, with its variables, secrets and schedules.")
	v.press("Delete")
	v.sees("only the base")
	v.press("Secrets")
	v.sees("There is no environment prod")
	equal(t, "forms for an environment that is gone", v.eval(`document.forms.length`), "0")
}

func environmentIsNotTheBase(t *testing.T, c *client, v *visitor) {
	matches(t, c.fails("environments", "create", "Base"), "reserved for the base", "choose another name")
	c.ok("environments", "create", "earlier")
	c.rewrite(t, "auth", `UPDATE auth_environments SET name = 'base' WHERE name = 'earlier'`)
	c.ok("variables", "set", "ONLY_HERE", "yes", "--environment", "base")
	v.open("settings/variables?environment=base", "ONLY_HERE")
	equal(t, "the picker", v.eval(`[...document.querySelectorAll("option")].slice(0, 2).map((e) => e.text)`), `["base","base (environment)"]`)
}

func providerKeepsItsKey(t *testing.T, c *client, v *visitor) {
	c.ok("inference", "add", "mine", "--source", "openai_compatible", "--base-url", models.URL, "--model", "old", "--api-key", "dummy")
	type provider struct {
		BaseURL, Model string
		HasKey         bool
	}
	stored := func() provider { return decode[[]provider](t, c.ok("inference", "--json"))[0] }

	v.open("settings/providers", "mine")
	v.write("Name", "mine")
	v.eval(`document.querySelector("select").value = "openai_compatible"`)
	v.write("Base URL", models.URL)
	v.write("Default model", "typed")
	v.press("Save")
	v.sees("Replace all the settings of the provider mine with these? It keeps its key.")
	v.press("Replace")
	v.sees("typed")
	equal(t, "the provider", stored(), provider{models.URL, "typed", true})

	v.press("Edit")
	v.write("Default model", "edited")
	v.look("provider-edit")
	v.press("Save")
	v.sees("edited")
	equal(t, "the provider", stored(), provider{models.URL, "edited", true})

	v.press("Edit")
	v.click(v.locate("Remove its key", 0), 1)
	v.press("Save")
	v.sees("none")
	equal(t, "the provider", stored(), provider{models.URL, "edited", false})
}

func secretLosesFinalBreak(t *testing.T, c *client, v *visitor) {
	for name, value := range map[string][2]string{"LINE": {"a token\r\n\n", "a token"}, "LINES": {"a key\nof lines\n", "a key\nof lines\n"}} {
		v.open("settings/secrets", "Set a secret")
		v.write("Name", name)
		v.write("Value", value[0])
		v.press("Save")
		v.until("the form to be emptied", `!document.querySelector("textarea").value`)
		equal(t, "the secret", secretReader(t, c, name)(), value[1])
		v.open("settings/workers", "online")
	}
}

func rewindsAreNotUndone(t *testing.T, c *client, v *visitor) {
	slug := c.newScribe(`"workspace": {"persist": true}`)
	c.sh(slug, "touch first")
	c.sh(slug, "touch second")
	v.open("workflows/"+slug+"/workspaces", "History in base")

	id, finish := c.hold(slug, "touch unwanted") // It begins after the page has loaded.
	v.press("Roll back")
	v.sees("Roll back the workspace of "+slug+" in the base?", "would undo this", id)
	v.look("confirm-discard")
	v.press("Roll back and discard their saves")
	v.sees("Rollback to 1")
	finish()
	equal(t, "files after the rollback", c.sh(slug, "ls"), "first")

	v.press("Reset")
	v.sees("Reset the workspace of " + slug + " in the base?")
	id, finish = c.hold(slug, "touch unwanted") // It begins while the dialog is open.
	v.press("Reset")
	v.sees("would undo this", id)
	matches(t, c.ok("workspace", "history", slug), "rollback to 1")
	v.press("Reset and discard their saves")
	v.sees("No run has saved files.")
	finish()
	equal(t, "files after the reset", c.sh(slug, "ls"), "")
}

func dialogEndsWithItsPage(t *testing.T, c *client, v *visitor) {
	c.ok("environments", "create", "staging")
	slug := c.newScribe(`"workspace": {"persist": true}`)
	c.sh(slug, "touch file")
	c.sh(slug, "touch file", "--environment", "staging")
	v.open("workflows/"+slug+"/workspaces", "History in")
	for _, name := range []string{"base", "staging"} {
		v.press(name)
		v.sees("History in " + name)
	}
	v.press("Reset")
	v.sees("for good")
	v.eval("history.back()")
	v.sees("History in base")
	equal(t, "dialogs after Back", v.eval(`document.querySelectorAll("dialog[open]").length`), "0")

	v.press("Reset")
	v.sees("in the base?")
	v.press("Reset")
	v.until("no other workspace to take its place", `!document.body.innerText.includes("History in")`)
	equal(t, "staging's files", c.sh(slug, "ls", "--environment", "staging"), "file")
}

func manyTabsHoldBackNoCall(t *testing.T, c *client, v *visitor) {
	id := c.start(newPkg(t, "", `import { humanInput, phase } from "@trestle/sdk";
		export default async () => { phase("Deliberate"); await humanInput({ prompt: "Well?", input: { kind: "text" } }); };`).Dir)
	for range 6 {
		v.newTab(t).open("runs/"+id, "Deliberate")
	}
	v.open("runs/"+id, "Deliberate")
	v.press("Cancel run")
	v.sees("is cut off")
	v.press("Cancel run")
	v.sees("cancelled")
}

func trialIsNotShownAsReleased(t *testing.T, c *client, v *visitor) {
	flow := newPkg(t, "", "export default () => 1;")
	c.output(flow.Dir)
	v.open("workflows/"+flow.Slug+"/versions", "Nobody has deployed it", "1 current")
	v.look("versions-unreleased")

	c.ok("deploy", flow.Dir)
	must(t, os.WriteFile(filepath.Join(flow.Dir, "src/index.ts"), []byte("export default () => 2;"), 0o644))
	c.output(flow.Dir)
	v.open("workflows", flow.Slug)
	v.open("workflows/"+flow.Slug+"/versions", "version 1")
	equal(t, "the versions", v.eval(`[...document.querySelectorAll("td:first-child")].map((e) => e.innerText.trim())`), `["2","1 released"]`)
}

func viewerSeesOnlyNames(t *testing.T, c *client, v *visitor) {
	c.ok("variables", "set", "ACCOUNT", "number 4711")
	v.open("settings/variables", "number 4711")
	v.press("Sign out")
	v.signIn(c.ok("keys", "create", "reader", "--role", "viewer"))
	v.open("settings/variables", "ACCOUNT")
	equal(t, "a value on the page", v.eval(`document.body.innerText.includes("4711")`), "false")
	v.sees("hidden from viewers")
}
