package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type bearer struct {
	http.RoundTripper
	token string
}

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+b.token)
	return b.RoundTripper.RoundTrip(r)
}

func TestTheMCPServerDoesWhatItsKeyMay(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		connect := func(token string) (*mcp.ClientSession, error) {
			return mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(bounded(t),
				&mcp.StreamableClientTransport{Endpoint: c.URL + "/mcp/v1", HTTPClient: &http.Client{Transport: bearer{c.httpClient().Transport, token}}}, nil)
		}
		if _, err := connect("trestle_key_WRONG"); err == nil {
			t.Error("a wrong key connected")
		}
		session, err := connect(c.ok("keys", "create", "assistant"))
		must(t, err)
		defer session.Close()
		call := func(name, format string, args ...any) string {
			result, err := session.CallTool(bounded(t), &mcp.CallToolParams{Name: name, Arguments: json.RawMessage(fmt.Sprintf(format, args...))})
			must(t, err)
			return fmt.Sprint(result.IsError, " ", result.Content[0].(*mcp.TextContent).Text)
		}
		id := regexp.MustCompile(`[0-9A-Z]{26}`).FindString
		flow := newPkg(t, "", program(`return humanInput({ key: "k", prompt: input, input: { kind: "text" } });`))
		c.ok("deploy", flow.Dir)

		runID := id(call("trigger_run", `{"workflow":%q,"inputJson":"\"Who?\""}`, flow.Slug))
		c.awaitGate(runID, "k")
		matches(t, call("list_inputs", `{"runId":%q}`, runID), `^false .*Who\?`)
		matches(t, call("respond_input", `{"runId":%q,"key":"k","value":"me"}`, runID), "^false ")
		matches(t, call("get_run", `{"id":%q,"wait":true}`, runID), `^false .*RUN_STATUS_COMPLETED.*\{\\"value\\":\\"me\\"\}`)
		matches(t, call("get_run_events", `{"runId":%q,"channels":["CHANNEL_OUTPUT"]}`, runID), `^false .*valueJson`)
		equal(t, "events after the last", call("get_run_events", `{"runId":%q,"afterCursor":999}`, runID), "false {}")

		quick := newPkg(t, "", echo)
		c.ok("deploy", quick.Dir)
		matches(t, call("trigger_run", `{"workflow":%q,"inputJson":"7","wait":true}`, quick.Slug), `^false .*"outputJson":\s*"7"`)

		schedule := id(call("create_schedule", `{"workflow":%q,"when":{"rate":"2 days"}}`, flow.Slug))
		call("pause_schedule", `{"id":%q}`, schedule)
		matches(t, c.ok("schedules", "--workflow", flow.Slug), "every 2 days +paused")
		matches(t, call("delete_schedule", `{"id":%q}`, schedule), "^false ")
		matches(t, call("set_variable", `{"name":"A","value":"b"}`), "^true .*needs the role admin")
		matches(t, call("enable_workflow", `{"workflow":%q,"enabled":false}`, flow.Slug), `^true .*no argument "enabled"`)
		matches(t, call("list_runs", `{"colour":1}`), `^true .*unknown field`)
	})
}
