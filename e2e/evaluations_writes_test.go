package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// outside is a server that counts the requests which are no reads.
type outside struct {
	URL, Host string
	writes    atomic.Int32
}

func newOutside(t *testing.T) *outside {
	o := &outside{}
	site := http.NewServeMux()
	site.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			o.writes.Add(1)
		}
		fmt.Fprint(w, "hello")
	})
	look := &mcp.Tool{Name: "look", Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}}
	site.Handle("/mcp", mcp.NewStreamableHTTPHandler(toolServer("ed", look, &mcp.Tool{Name: "delete"}), nil))
	o.URL = serveHTTP(t, site)
	o.Host = strings.TrimPrefix(o.URL, "http://")
	return o
}

// countBytes returns the port of a server that speaks no protocol, and how much it has been sent.
func countBytes(t *testing.T) (int, *atomic.Int32) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	var received atomic.Int32
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			n, _ := conn.Read(make([]byte, 100))
			received.Add(int32(n))
			conn.Close()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port, &received
}

const writer = `import { agent, fresh, shell, step } from "@trestle/sdk";
	import http from "node:http";
	import net from "node:net";
	export default async function ({ url, allowed, raw }) {
		const ask = (to, method) => fetch(to, { method }).then(async (r) => r.status + " " + await r.text());
		const own = http.createServer((_, response) => response.end("own"));
		await new Promise((listening) => own.listen(0, "127.0.0.1", listening));
		await agent("Go.", { mcp: [{ name: "s", transport: "http", url: url + "/mcp" }] });
		await new Promise((closed) => net.connect(raw, "127.0.0.1").on("error", () => {}).on("close", closed).resume().write("*1\r\n$8\r\nFLUSHALL\r\n"));
		return {
			reads: [await ask(url, "GET"), await ask(allowed, "POST"), await ask("http://127.0.0.1:" + own.address().port, "POST")],
			writes: [await ask(url, "POST"), await step("s", () => ask(url, "PATCH")), await fresh(() => ask(url, "DELETE")),
				"403 " + (await shell("curl -s -d x " + url)).stdout],
		};
	}`

func TestAnEvaluationsWritesAreRefused(t *testing.T) {
	test := func(t *testing.T, c *client) {
		closed, open := newOutside(t), newOutside(t)
		port, received := countBytes(t)
		refusal := `/writes to the outside are refused; to allow that, add .--allow-writes localhost:` + strings.TrimPrefix(closed.Host, "127.0.0.1:") + `/`
		flow := evalPkg(t, fmt.Sprintf(`"egress": {"level": "full", "allow": [%q]}`, closed.Host), writer, fmt.Sprintf(`
			{ name: "writes", input: { url: %q, allowed: %q, raw: %d }, checks: {
				reads: ({ output }) => is(output.reads, ["200 hello", "200 hello", "200 own"]),
				writes: ({ output }) => output.writes.every((text) => is(text, /^403 Trestle: /) && is(text, %[4]s)),
				tools: ({ toolCalls: [get, put, bash, look, remove] }) => is(get.result, /hello/) && is(look.result, "looked") &&
					[put.error, bash.result, remove.error].every((text) => is(text, %[4]s)),
				raw: ({ refused }) => refused.some(({ reason }) => reason.includes("does not speak HTTP")) } }`, closed.URL, open.URL, port, refusal),
			"script.jsonc", fmt.Sprintf(`{"version": 1, "agents": [{"replies": [{"toolCalls": [
				{"name": "webfetch", "input": {"url": %[1]q}}, {"name": "http", "input": {"url": %[1]q, "method": "PUT"}},
				{"name": "bash", "input": {"command": "curl -s -X PUT %[1]s"}}, {"name": "s__look"}, {"name": "s__delete"}]}, {"text": "done"}]}]}`, closed.URL))
		report := c.passes(flow.Dir, "--script", flow.Dir+"/script.jsonc", "--allow-writes", open.Host)
		matches(t, report.Stderr, "Refused: .*127.0.0.1: ")
		equal(t, "a warning of what is unseen", strings.Contains(report.Stderr, "by UDP"), c.site == nil)
		equal(t, "writes, allowed writes and raw bytes", fmt.Sprint(closed.writes.Load(), open.writes.Load(), received.Load()), "0 1 0")
	}
	onDev(t, test)
	t.Run("landlock", func(t *testing.T) {
		t.Parallel()
		test(t, alone(t).with("TRESTLE_SANDBOX", "landlock"))
	})
	t.Run("none", func(t *testing.T) {
		t.Parallel()
		c, site := alone(t).with("TRESTLE_SANDBOX", "none"), newOutside(t)
		flow := evalPkg(t, "", `export default (url) => fetch(url, { method: "POST" }).then((r) => r.status)`, fmt.Sprintf(`{ name: "a", input: %q }`, site.URL))
		matches(t, c.evaluate(flow.Dir).trial(t, "a").Reason, "UNSUPPORTED: .*cannot refuse.*--allow-writes all")
		equal(t, "writes", site.writes.Load(), 0)
		c.passes(flow.Dir, "--allow-writes", "all")
		equal(t, "writes", site.writes.Load(), 1)
	})
}

func TestAnEvaluationsSandboxAndBrowserCannotWrite(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		site := newOutside(t)
		egress := fmt.Sprintf(`"egress": {"level": "full", "allow": [%q]}`, site.Host)
		boxed := evalPkg(t, egress, `import { Agent, sandbox } from "@trestle/sdk/define";
			export default Agent({ id: "a" }).use(sandbox({ network: { preset: "open" } }));`,
			`{ name: "a", input: "Go.", checks: { bash: ({ toolCalls }) => is(toolCalls[0].result, /hello.*writes to the outside are refused/s) } }`,
			"script.jsonc", fmt.Sprintf(`{"version": 1, "agents": [{"replies": [
				{"toolCalls": [{"name": "bash", "input": {"command": "curl -s %[1]s; curl -s -d x %[1]s"}}]}, {"text": "done"}]}]}`, site.URL))
		c.passes(boxed.Dir, "--script", boxed.Dir+"/script.jsonc")
		c.passes(evalPkg(t, egress, `import { computer } from "@trestle/sdk";
			export default (startUrl) => computer.openBrowser({ startUrl }).then(() => "opened", (e) => e.code);`,
			fmt.Sprintf(`{ name: "a", input: %q, checks: { refused: ({ refused }) => is(refused[0].reason, /^a browser's reads cannot be told/) } }`, site.URL)).Dir)
		equal(t, "writes", site.writes.Load(), 0)
	})
}

func TestAnEvaluationReadsOverTLS(t *testing.T) {
	t.Parallel()
	h := newTokenHost(t)
	c := alone(t).with("SSL_CERT_FILE", h.CAFile)
	c.ok("secrets", "set", "TOKEN", "--value", brokeredValue, "--host", h.Address)
	flow := evalPkg(t, fmt.Sprintf(`"permissions": {"secrets": [{"name": "TOKEN"}]}, "env": {"TOKEN": "${{ secrets.TOKEN }}", "HOST": %q, "OTHER": %q}`, h.Address, h.Other),
		`import { shell } from "@trestle/sdk";
		const ask = (method) => fetch("https://" + process.env.OTHER, { method }).then(async (r) => r.status + " " + await r.text());
		export default async () => [await ask("GET"), await ask("POST"), (await shell(
			"git clone -q https://x:$TOKEN@$HOST/r.git && cd r && echo cloned && git commit -q --allow-empty -m a && git push -q origin HEAD:a || echo failed")).stdout];`,
		`{ name: "a", checks: { all: ({ output: [get, post, git], refused }) =>
			is([get, git], ["200 other", "cloned\nfailed\n"]) && is(post, /^403 Trestle: localhost/) && is(refused.map(({ method }) => method), ["POST", "POST"]) } }`)
	c.passes(flow.Dir, "--environment", "base")
	branches, err := exec.Command("git", "-C", h.Repository, "branch").Output()
	must(t, err)
	equal(t, "branches", string(branches), "")
}
