package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

const chatAgent = `
	const look = fn("look", ({ order }) => ({ order, state: "paid" }));
	const cancel = fn("cancel", () => "cancelled", { approval: "Cancel your order?", assignees: ["client"] });
	const refund = fn("refund", () => "refunded", { approval: true });
	const size = fn("size", (_, ctx) => ctx.ask("Which size?", { options: ["S", "L"], assignees: ["client"] }));
	const agent = (id) => Agent({ id, tools: [look, cancel, refund, size] });
	export default `

// chatModel takes each message as an order: "call a b" calls those tools, and "slow NAME" holds its reply until NAME is released.
type chatModel struct {
	holds sync.Map
	tries sync.Map
}

func (m *chatModel) hold(name string) chan struct{} {
	hold, _ := m.holds.LoadOrStore(name, make(chan struct{}))
	return hold.(chan struct{})
}

func (m *chatModel) reply(req fakemodel.Request) fakemodel.Reply {
	last := req.Last()
	if len(last.ToolResults) > 0 {
		return fakemodel.Text(fmt.Sprintf("Done with %d.", len(last.ToolResults)))
	}
	tries, _ := m.tries.LoadOrStore(last.Text, new(atomic.Int32))
	first := tries.(*atomic.Int32).Add(1) == 1
	switch verb, rest, _ := strings.Cut(last.Text, " "); {
	case verb == "call":
		reply := fakemodel.Text("One moment.")
		for name := range strings.FieldsSeq(rest) {
			reply.ToolCalls = append(reply.ToolCalls, fakemodel.ToolCall{Name: name, Input: `{"order": "A-1"}`})
		}
		return reply
	case verb == "slow" && first:
		return fakemodel.Reply{Text: "A reply that takes its time.", Hold: m.hold(rest)}
	case verb == "broken" && first:
		return fakemodel.Reply{Text: "Half a thou", Break: fakemodel.BreakError}
	case verb == "refused" && first:
		return fakemodel.Reply{Status: http.StatusBadRequest, Error: "HIDDEN"}
	}
	return fakemodel.Text("You said: " + last.Text)
}

func TestUseChat(t *testing.T) {
	t.Parallel()
	c := ownRouted(t, startDev, map[string]string{"TRESTLE_LEASE": "2s"})
	checkChatScenarios(t, c)
	checkTheChatExample(t, c)
}

// checkChatScenarios runs testdata/use-chat.mjs, which drives the class that useChat wraps.
func checkChatScenarios(t *testing.T, c *routed) {
	model := new(chatModel)
	c.answer(model.reply)
	deploy := func(root string) string {
		return c.newSession(declared(t, chatAgent+root), "").get().GetSession().GetWorkflow()
	}
	agent, flow := deploy(`agent("SLUG")`), deploy(`Parallel({ id: "SLUG", branches: { a: agent("a"), b: agent("b") } })`)
	control := http.NewServeMux()
	control.HandleFunc("/release/{name}", func(_ http.ResponseWriter, r *http.Request) { close(model.hold(r.PathValue("name"))) })
	control.HandleFunc("/restart", func(w http.ResponseWriter, _ *http.Request) {
		c.Dev.Kill()
		if err := c.Dev.Start(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	server := httptest.NewServer(control)
	defer server.Close()
	script, err := os.ReadFile("testdata/use-chat.mjs")
	must(t, err)
	dir := writeFiles(t, "use-chat.mjs", string(script))
	must(t, os.Symlink(sdkModules(t), filepath.Join(dir, "node_modules")))
	tool(t, dir, []string{"TRESTLE_URL=" + c.URL, "TRESTLE_TOKEN=" + c.Token, "AGENT=" + agent, "FLOW=" + flow, "CONTROL=" + server.URL}, "node", "use-chat.mjs")
}
