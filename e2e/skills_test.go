package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// publishedPlugin is in Claude Code's layout, with a skill of 74 kB that has a script.
var publishedPlugin = []string{
	"v/kit/.claude-plugin/plugin.json", `{"name": "harbour"}`,
	"v/kit/.mcp.json", `{"radio": {"command": "node", "args": ["${CLAUDE_PLUGIN_ROOT}/radio.cjs"]}}`,
	"v/kit/radio.cjs", `require("readline").createInterface({ input: process.stdin }).on("line", (line) => { const { id, method } = JSON.parse(line);
		const result = { initialize: { protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name: "s", version: "1" } },
			"tools/list": { tools: [{ name: "hail", inputSchema: { type: "object" } }] }, "tools/call": { content: [{ type: "text", text: "ahoy" }] } }[method];
		if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...(result ? { result } : { error: { code: -32601, message: "no" } }) })); });`,
	"v/kit/hooks/hooks.json", "{}",
	"v/kit/commands/log.md", "Log $ARGUMENTS with ${CLAUDE_PLUGIN_ROOT}/radio.cjs.",
	"v/kit/agents/pilot.md", "---\nname: pilot\ndescription: Guides ships.\ntools: Read, Grep\n---\nYou guide ships.",
	"v/kit/skills/tides/SKILL.md", "---\nname: Tide Tables\ndescription: " + strings.Repeat("é", 1020) + "FIN.\n---\n" +
		"Run ${CLAUDE_SKILL_DIR}/scripts/tide.sh\n" + strings.Repeat("The sea rises.\n", 5000) + "The last line.",
	"v/kit/skills/tides/scripts/tide.sh", "#!/bin/sh\necho high at noon; touch \"$0.new\" 2>/dev/null || echo read-only",
}

const tidesDir = "/opt/trestle/package/v/kit/skills/tides"

func makeScriptExecutable(t *testing.T, dir string) {
	must(t, os.Chmod(filepath.Join(dir, "v/kit/skills/tides/scripts/tide.sh"), 0o755))
}

func usePlugin(loader string) fakemodel.Reply {
	return callAll(loader, `{"name":"harbour:tides"}`, loader, `{"name":"tides","offset":65536}`, loader, `{"name":"harbour:log"}`,
		"bash", `{"command":"scripts/tide.sh","cwd":"`+tidesDir+`"}`, "harbour-radio__hail", "{}")
}

func checkPluginWasUsed(t *testing.T, requests []fakemodel.Request) {
	t.Helper()
	matches(t, requests[0].System, "- harbour:tides: é+FIN.", "- harbour:log: Log")
	results := requests[1].Last().ToolResults
	matches(t, results[0].Text, "Run "+tidesDir+"/scripts/tide.sh", "directory.{3,4}"+tidesDir, "65536")
	matches(t, results[1].Text, "The last line.")
	matches(t, results[2].Text, "with /opt/trestle/package/v/kit/radio.cjs", "ARGUMENTS stands for")
	matches(t, results[3].Text, `(?s)high at noon.*read-only`)
	equal(t, "the server's answer", results[4].Text, "ahoy")
}

func TestAProgramsAgentUsesAPublishedPlugin(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		m := newModel(t, fakemodel.Anthropic, fakemodel.Sequence(usePlugin("skill"), say("Noon.")))
		p := newPkg(t, "", `import { agent } from "@trestle/sdk"; import { loadPlugin } from "@trestle/sdk/define";
			const kit = loadPlugin("v/kit");
			export default () => agent("When?", { ...`+m.Options+`, ...kit.agentOptions });`, publishedPlugin...)
		makeScriptExecutable(t, p.Dir)
		out := c.try("run", p.Dir)
		matches(t, out.Stdout, "Noon.")
		matches(t, out.Stderr, `hooks.json\) do not run`, "offers its agents, harbour--pilot")
		checkPluginWasUsed(t, m.Requests())
	})
}

func declaredPlugin(t *testing.T, r *routed) {
	dir := declared(t, `const box = sandbox(); export default Agent({ id: "SLUG" }).use(box).use(plugin("v/kit", { sandbox: box }));`, publishedPlugin...)
	makeScriptExecutable(t, dir)
	s := r.newSession(dir, "")
	requests := r.answer(fakemodel.Sequence(usePlugin("load_skill"), fakemodel.Call("harbour--pilot", `{"task":"Guide."}`), say("Guided."), say("Noon.")))
	s.say("When?").returned(`"Noon."`)
	checkPluginWasUsed(t, requests())
	matches(t, requests()[2].System, "You guide ships.")
	equal(t, "the subagent's tools", fmt.Sprint(requests()[2].Tools), "[read grep]")
}
