package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/services/computer/chromium"
)

// startChatExample builds the example as its package.json does, with the SDK's own modules, and returns its origin.
func startChatExample(t *testing.T, c *client) string {
	source, modules := example(t, "chat-app"), sdkModules(t)
	page, err := os.ReadFile(filepath.Join(source, "index.html"))
	must(t, err)
	dir := writeFiles(t, "index.html", string(page), "package.json", `{"type": "module"}`)
	for entry, platform := range map[string]api.Platform{"page.tsx": api.PlatformBrowser, "server.ts": api.PlatformNode} {
		built := api.Build(api.BuildOptions{
			EntryPoints: []string{filepath.Join(source, entry)}, Outdir: filepath.Join(dir, "dist"), Write: true,
			Bundle: true, Format: api.FormatESModule, Platform: platform, JSX: api.JSXAutomatic,
			NodePaths: []string{modules}, Alias: map[string]string{"@trestle/sdk/client": filepath.Join(modules, "../src/client/index.ts")},
		})
		if len(built.Errors) > 0 {
			t.Fatalf("building %s: %+v", entry, built.Errors)
		}
	}
	ports, err := servers.FreePorts(1)
	must(t, err)
	origin := "http://127.0.0.1:" + ports[0]
	backEnd := servers.Process{Args: []string{"node", "dist/server.js"}, Dir: dir}
	backEnd.Env = baseEnv(dir, map[string]string{"PORT": ports[0], "TRESTLE_URL": c.URL, "TRESTLE_TOKEN": c.ok("keys", "create", "shop", "--role", "member")})
	backEnd.Ready = func(ctx context.Context) error {
		_, err := get(ctx, origin)
		return err
	}
	must(t, backEnd.Start())
	t.Cleanup(backEnd.Kill)
	return origin
}

func checkTheChatExample(t *testing.T, c *routed) {
	c.answer(func(req fakemodel.Request) fakemodel.Reply {
		switch last := req.Last(); {
		case len(last.ToolResults) > 0:
			return fakemodel.Text("<b>" + last.ToolResults[0].Text + "</b>")
		case strings.Contains(last.Text, "kettle"):
			return fakemodel.Call("cancel_order", `{"order": "A-1002"}`)
		}
		return fakemodel.Call("refund", `{"order": "A-1001"}`)
	})
	c.ok("deploy", filepath.Join(example(t, "chat-app"), "workflow"))
	origin := startChatExample(t, c.client)
	v := visit(t, origin)
	load := func(sees ...string) {
		v.eval(`document.querySelector("main").ariaBusy = "true"`)
		v.call("Page.navigate", chromium.Args{"url": origin}, nil)
		v.sees(sees...)
	}
	load("Is Trestle up, and does `trestle origins` list")
	c.ok("origins", "add", origin)
	load()
	v.write("Message", "Cancel the kettle")
	v.press("Send")
	v.sees("Cancel your order A-1002?")
	load("Cancel the kettle", "Cancel your order A-1002?")
	v.press("Yes")
	v.sees("cancel_order: done", "<b>The kettle is cancelled.</b>")

	v.write("Message", "Refund the teapot")
	v.press("Send")
	v.sees("Waiting for our team")
	load("cancel_order: done", "refund: under way", "Waiting for our team")
	equal(t, "the customer's buttons", v.eval(`[...document.querySelectorAll("button")].map((b) => b.innerText).join()`), `"Send"`)
	c.respond(c.awaitGate("", "refund").RunID, "refund", "approve")
	v.sees("$42 is on its way")
	v.look("chat-app")
}
