package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// toolServer has tools, listed two to a page, that answer with their own name and a suffix.
func toolServer(suffix string, tools ...*mcp.Tool) func(*http.Request) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "test"}, &mcp.ServerOptions{PageSize: 2})
	for _, tool := range tools {
		if tool.InputSchema == nil {
			tool.InputSchema = map[string]any{"type": "object"}
		}
		server.AddTool(tool, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{IsError: tool.Name == "fail", Content: []mcp.Content{&mcp.TextContent{Text: tool.Name + suffix}}}, nil
		})
	}
	return func(*http.Request) *mcp.Server { return server }
}

func serveHTTP(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func TestMCPOverHTTP(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		const secret = "mcp-secret-7781"
		tools := toolServer(" "+secret, &mcp.Tool{Name: "files.read"}, &mcp.Tool{Name: "fail"}, &mcp.Tool{Name: "hidden"},
			&mcp.Tool{Name: "either", InputSchema: decode[any](t, `{"type":"object","$defs":{"n":{"type":"number"}},
				"anyOf":[{"properties":{"a":{"$ref":"#/$defs/n"}}},{"properties":{"b":{"type":"string"}}}]}`)})
		var handler atomic.Pointer[mcp.StreamableHTTPHandler]
		handler.Store(mcp.NewStreamableHTTPHandler(tools, nil))
		url := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-Key") != secret {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			handler.Load().ServeHTTP(w, r)
		}))
		old := serveHTTP(t, mcp.NewSSEHandler(toolServer("", &mcp.Tool{Name: "ping"}), nil))
		p := c.play(t, job{
			secrets: map[string]string{"KEY": secret}, descriptor: `"permissions": {"secrets": [{"name": "KEY"}]},`,
			body: fmt.Sprintf(`const web = { name: "web", transport: "http", url: %q, excludeTools: ["hidden"] };
				return [await agent("go", { mcp: [web] }).catch((e) => e.code + ": " + e.message.includes('"web"') + e.message.includes("401")),
					await agent("go", { builtins: "none", mcp: [{ ...web, headers: { "x-key": await secrets.get("KEY") } }, { name: "old", transport: "sse", url: %q }] })];`, url, old),
			model: func(r fakemodel.Request) fakemodel.Reply {
				if r.Step() > 0 {
					return fakemodel.Text("done")
				}
				handler.Store(mcp.NewStreamableHTTPHandler(tools, nil)) // The server forgets its sessions.
				alias := r.Tools[slices.IndexFunc(r.Tools, func(name string) bool { return strings.HasPrefix(name, "web__files_read_") })]
				return fakemodel.Reply{ToolCalls: []fakemodel.ToolCall{{Name: alias, Input: "{}"}, {Name: "web__fail", Input: "{}"}, {Name: "old__ping", Input: "{}"}}}
			},
		}).returned(`["MCP_ERROR: truetrue","done"]`)
		equal(t, "tools", len(p.requests[0].Tools), 4)
		matches(t, string(p.requests[0].Body), `"\$defs"`, `"b":\{"type":"string"\}`)
		equal(t, "results", strings.Join(resultsOf(p.requests[1]), "|"), "false files.read [redacted:KEY]|true fail [redacted:KEY]|false ping")
	})
}

// noisyServer prints a banner, starts a child that would outlive it, and has a tool that exits.
const noisyServer = `import { spawn } from "node:child_process"; import { createInterface } from "node:readline";
	console.log("Starting up...\n{\"level\":\"info\"}");
	spawn("sleep", ["86399"], { stdio: "ignore" });
	const say = (id, result) => console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
	for await (const line of createInterface({ input: process.stdin })) {
		const { id, method, params } = JSON.parse(line);
		if (method === "initialize") say(id, { protocolVersion: "2024-11-05", capabilities: { tools: {} }, serverInfo: { name: "n", version: "1" } });
		else if (method === "tools/list") say(id, { tools: ["env", "die", "hang"].map((name) => ({ name, inputSchema: { type: "object" } })) });
		else if (params?.name === "env") say(id, { content: [{ type: "text", text: process.env.GIVEN + " in " + process.cwd() }] });
		else if (params?.name === "die") { console.error("out of luck"); process.exit(3); }
	}`

func TestMCPOverStdio(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		p := c.play(t, job{
			files: map[string]string{"server.mjs": noisyServer}, descriptor: `"files": ["server.mjs"],`,
			body: `const server = { name: "s", transport: "stdio", command: "node", args: [new URL("server.mjs", import.meta.url).pathname], env: { GIVEN: "x" } };
				return [await agent("go", { mcp: [server] }), (await shell("cat /proc/*/cmdline | grep -ac '8639[9]'")).stdout,
					await agent("go", { mcp: [{ ...server, command: "no-such-server" }] }).catch((e) => e.code)];`,
			model: fakemodel.Steps(fakemodel.Call("s__env", "{}"), fakemodel.Call("s__die", "{}"), fakemodel.Text("done")),
		}).returned(`["done","0\n","MCP_ERROR"]`)
		equal(t, "the first result", resultsOf(p.requests[1])[0], "false x in /workspace")
		matches(t, resultsOf(p.requests[2])[0], `(?s)^true the MCP server "s" failed: it exited with code 3.*out of luck`)
	})
}

func TestTheReferenceMCPServerAndOneThatHangs(t *testing.T) {
	t.Parallel()
	modules, err := filepath.Abs("../sdk/typescript/node_modules")
	must(t, err)
	everything, noisy := modules+"/@modelcontextprotocol/server-everything/dist/index.js", writeFiles(t, "s.mjs", noisyServer)
	llm := newModel(t, fakemodel.OpenAI, fakemodel.Steps(callAll("all__echo", `{"message":"hi"}`, "all__echo", `{}`, "s__hang", "{}"), fakemodel.Text("done")))
	c := alone(t).with("TRESTLE_EXPOSE", modules+","+noisy, "TRESTLE_MCP_TIMEOUT", "8s")
	c.output(newPkg(t, "", llm.withModel(program(fmt.Sprintf(
		`return agent("go", { ...MODEL, mcp: [%q, %q].map((file, i) => ({ name: ["all", "s"][i], transport: "stdio", command: "node", args: [file] })) });`,
		everything, noisy+"/s.mjs")))).Dir)
	matches(t, strings.Join(resultsOf(llm.Requests()[1]), "|"), `(?s)^false Echo: hi\|true .*message.*\|true .*did not answer within 8s`)

	// It listens on every interface, so it runs in a network of the run's own.
	for transport, how := range map[string][2]string{"http": {"streamableHttp", "mcp"}, "sse": {"sse", "sse"}} {
		llm := newModel(t, fakemodel.OpenAI, cast{"go": {fakemodel.Call("all__echo", `{"message":"hi"}`)}}.answer)
		equal(t, "the answer over "+transport, c.output(newPkg(t, `"egress": {"level": "none"}`, llm.withModel(fmt.Sprintf(`import { agent, shell } from "@trestle/sdk";
			export default async () => {
				await shell("PORT=3001 node %s %s >log 2>&1 & until curl -s 127.0.0.1:3001; do sleep 0.05; done");
				return agent("go", { ...MODEL, mcp: [{ name: "all", transport: %q, url: "http://127.0.0.1:3001/%s" }] });
			}`, everything, how[0], transport, how[1]))).Dir), `"saw Echo: hi"`)
	}
}

func TestManyMCPToolsAreFoundBeforeTheyAreShown(t *testing.T) {
	t.Parallel()
	var tools []*mcp.Tool
	for _, name := range strings.Fields("ash birch cedar elm fir") {
		tools = append(tools, &mcp.Tool{Name: name, Description: "About " + name + ".\n" + strings.Repeat("More. ", 600)})
	}
	p := sharedDev(t).play(t, job{
		body: fmt.Sprintf(`return agent("go", { builtins: "none", mcp: [{ name: "t", transport: "http", url: %q }] });`,
			serveHTTP(t, mcp.NewStreamableHTTPHandler(toolServer("", tools...), nil))),
		model: fakemodel.Steps(fakemodel.Call("find_tools", `{"query":"ELM"}`), fakemodel.Call("t__fir", "{}"), fakemodel.Text("done")),
	}).returned(`"done"`)
	matches(t, p.requests[0].System, "- t__birch: About birch.\n- t__cedar")
	equal(t, "tools at each step", fmt.Sprint(p.requests[0].Tools, p.requests[1].Tools, p.requests[2].Tools), "[find_tools] [find_tools t__elm] [find_tools t__elm]")
	equal(t, "a hidden tool's result", resultsOf(p.requests[2])[0], "false fir")
}

func TestWebToolsReachOnlyWhatTheOperatorAllows(t *testing.T) {
	t.Parallel()
	url := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html><h1>Hello</h1>") }))
	for allow, want := range map[string]string{"": `^true .*"egress": `, "127.0.0.1/32": "(?s)^false HTTP 200.*# Hello"} {
		llm := newModel(t, fakemodel.Anthropic, fakemodel.Steps(fakemodel.Call("webfetch", `{"url":"`+url+`"}`), fakemodel.Text("done")))
		alone(t).with("TRESTLE_FETCH_ALLOW", allow).output(newPkg(t, "", llm.withModel(program(`return agent("go", { ...MODEL });`))).Dir)
		matches(t, resultsOf(llm.Requests()[1])[0], want)
		if size := len(llm.Requests()[0].Body); size > 10_000 {
			t.Errorf("an agent's first request has %d bytes", size)
		}
	}
}
