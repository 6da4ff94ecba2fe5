package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestEgress(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		var strays atomic.Int32
		closed := serveHTTP(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strays.Add(1) }))
		site := http.NewServeMux()
		site.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
		site.Handle("/away", http.RedirectHandler(closed, http.StatusFound))
		site.Handle("/mcp", mcp.NewStreamableHTTPHandler(toolServer("", &mcp.Tool{Name: "ping"}), nil))
		open := serveHTTP(t, site)

		// The name is looked up only once the cell has shown that it is cut off.
		curl := fmt.Sprintf("curl -s %s; curl -s %s || curl -s unlisted.test; echo \" $?\"", open, closed)
		play := func(egress string) *played {
			return c.play(t, job{
				descriptor: `"egress": ` + egress + `,`,
				body: fmt.Sprintf(`const get = (url) => fetch(url).then((r) => r.text(), (e) => e.cause.code);
					const use = (server) => agent("mcp", { mcp: [{ name: "s", ...server }] }).catch((e) => e.code);
					await agent("tools");
					await use({ transport: "stdio", command: "curl", args: [%[2]q] });
					return [await get(%[1]q), await get(%[2]q), (await shell(%[3]q)).stdout,
						await use({ transport: "http", url: %[1]q + "/mcp" }), await use({ transport: "http", url: %[2]q })];`, open, closed, curl),
				model: func(r fakemodel.Request) fakemodel.Reply {
					if len(r.Messages) > 1 || !strings.Contains(r.Last().Text, "tools") {
						return fakemodel.Text("done")
					}
					return fakemodel.Reply{ToolCalls: []fakemodel.ToolCall{
						{Name: "bash", Input: fmt.Sprintf(`{"command":%q}`, curl)},
						{Name: "webfetch", Input: fmt.Sprintf(`{"url":%q}`, open)},
						{Name: "webfetch", Input: fmt.Sprintf(`{"url":"%s/away"}`, open)},
						{Name: "http", Input: fmt.Sprintf(`{"url":%q,"method":"PUT"}`, closed)},
						{Name: "run_code", Input: fmt.Sprintf(`{"code":"console.log(await fetch('%s').catch((e) => e.cause.code))"}`, closed)},
					}}
				},
			})
		}
		refusals := func(p *played) (text string) {
			for _, e := range p.events {
				if denied := e.GetEgressDenied(); denied != nil && e.GetChannel() == runnerv1.Channel_CHANNEL_LOG {
					text += fmt.Sprintf("%s %s: %s\n", denied.GetMethod(), denied.GetHost(), denied.GetReason())
				}
			}
			return text
		}

		p := play(fmt.Sprintf(`{"level": "custom", "allow": [%q]}`, strings.TrimPrefix(open, "http://"))).
			returned(`["hello","ECONNREFUSED","hello 6\n","done","MCP_ERROR"]`)
		matches(t, strings.Join(resultsOf(p.requests[1]), "|"), `(?s)^false .*hello 6.*\|false HTTP 200.*hello\|true .*does not list it.*\|true .*does not list it.*\|false .*ECONNREFUSED`)
		matches(t, refusals(p), `(?m)^ unlisted.test: .*does not list it$`, `GET 127.0.0.1: .* with port`, `PUT 127.0.0.1`, `POST 127.0.0.1`)

		p = play(`{"level": "none"}`).returned(`["ECONNREFUSED","ECONNREFUSED"," 6\n","MCP_ERROR","MCP_ERROR"]`)
		matches(t, strings.Join(resultsOf(p.requests[1]), "|"), `(?s)^false .* 6.*(\|true .*egress is "none".*){3}\|false .*ECONNREFUSED`)
		matches(t, c.ok("runs", p.run.GetId(), "--stream", "log"), `Refused a connection to unlisted.test: the workflow's egress is "none"`)
		equal(t, "requests to the closed server", strays.Load(), 0)
	})
}

func TestEgressIsRefusedWhereItCannotBeEnforced(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"landlock", "none"} {
		r := alone(t).with("TRESTLE_SANDBOX", kind).run(newPkg(t, `"egress": {"level": "none"}`, `export default () => 1`).Dir)
		matches(t, r.Error.Code+" "+r.Error.Message+" "+r.Error.Hint, `^UNSUPPORTED .*egress level "none".*bubblewrap`)
		equal(t, "attempts", r.Attempt, 1)
	}
}
