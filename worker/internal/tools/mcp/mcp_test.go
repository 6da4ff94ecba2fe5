package mcp_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/worker/internal/mediafit"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/mcp"
)

func TestMain(m *testing.M) {
	sandbox.Main()
	mediafit.Main()
	os.Exit(m.Run())
}

const (
	greeting = `{"protocolVersion":"2025-03-26","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}`
	oneTool  = `{"tools":[{"name":"t","inputSchema":{"type":"object"}}]}`
	fine     = `{"content":[{"type":"text","text":"fine"}]}`
)

// answer writes the reply to a request, of which id and params are JSON.
type answer func(w http.ResponseWriter, r *http.Request, id, params string)

func body(kind, format string) answer {
	return func(w http.ResponseWriter, _ *http.Request, id, _ string) {
		w.Header().Set("Content-Type", kind)
		_, _ = io.WriteString(w, strings.ReplaceAll(format, "ID", id))
	}
}

func result(text string) answer {
	return body("application/json", `{"jsonrpc":"2.0","id":ID,"result":`+text+`}`)
}

func status(code int) answer {
	return func(w http.ResponseWriter, _ *http.Request, _, _ string) { w.WriteHeader(code) }
}

// serve starts a server that behaves, but for the methods in answers.
func serve(t *testing.T, answers map[string]answer) *hostv1.McpServer {
	usual := map[string]answer{
		"server/discover": status(http.StatusBadRequest), "initialize": result(greeting), "tools/list": result(oneTool), "tools/call": result(fine),
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Method     string
			ID, Params json.RawMessage
		}
		text, _ := io.ReadAll(r.Body)
		_ = json.Unmarshal(text, &request)
		w.Header().Set("Mcp-Session-Id", "one")
		for _, reply := range []answer{answers[request.Method], usual[request.Method], status(http.StatusAccepted)} {
			if reply != nil {
				reply(w, r, string(request.ID), string(request.Params))
				return
			}
		}
	}))
	t.Cleanup(server.Close)
	t.Cleanup(server.CloseClientConnections)
	return &hostv1.McpServer{Name: "s", Transport: "http", Url: server.URL}
}

// newEnv has a short timeout only for the tests that wait for it.
func newEnv(wanted string) mcp.Env {
	env := mcp.Env{HTTP: http.DefaultTransport, Timeout: time.Minute, Warn: func(_, _ string) {}, Environ: func(map[string]string) []string { return os.Environ() }}
	if strings.Contains(wanted, "did not answer") {
		env.Timeout = 2 * time.Second
	}
	return env
}

func connect(t *testing.T, env mcp.Env, ref *hostv1.McpServer) (all []tools.Tool) {
	t.Helper()
	offered, disconnect, err := mcp.Connect(t.Context(), env, []*hostv1.McpServer{ref})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(disconnect)
	for _, offer := range offered {
		all = append(all, offer.Tool)
	}
	return all
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), `the MCP server "s"`) || !strings.Contains(err.Error(), want) {
		t.Errorf("error = %v, want the server's name and %q", err, want)
	}
}

func silence(_ http.ResponseWriter, r *http.Request, _, _ string) { <-r.Context().Done() }

func endless(kind, start, piece string) answer {
	return func(w http.ResponseWriter, r *http.Request, id, _ string) {
		body(kind, start)(w, r, id, "")
		for r.Context().Err() == nil {
			_, _ = io.WriteString(w, piece)
			w.(http.Flusher).Flush()
			time.Sleep(time.Millisecond)
		}
	}
}

func TestStructuredContentKeepsItsNumbersAndItsOrder(t *testing.T) {
	const content = `{"z":7391054826631904257,"a":1.10}`
	ref := serve(t, map[string]answer{"tools/call": func(w http.ResponseWriter, r *http.Request, id, params string) {
		if version := r.Header.Get("Mcp-Protocol-Version"); version != "2025-03-26" {
			t.Errorf("the call names the version %q, and not the server's", version)
		}
		result(`{"content":[],"structuredContent":`+content+`}`)(w, r, id, params)
	}})
	got, err := connect(t, newEnv(""), ref)[0].Run(t.Context(), tools.Call{InputJSON: "{}"})
	if err != nil || got.Text != content {
		t.Errorf("Run() = %q, %v; want %s", got.Text, err, content)
	}
}

func TestAServerThatCannotBeUsedIsNamed(t *testing.T) {
	for name, c := range map[string]struct {
		method string
		answer answer
		want   string
	}{
		"no capabilities":    {"initialize", result(`{"protocolVersion":"2025-03-26"}`), "no tools"},
		"a null greeting":    {"initialize", result("null"), ""},
		"an unknown version": {"initialize", result(strings.Replace(greeting, "2025-03-26", "1999", 1)), "1999"},
		"a web page":         {"initialize", body("text/html", "<html>"), "text/html"},
		"silence":            {"initialize", silence, "did not answer"},
		"silence later":      {"notifications/initialized", silence, "did not answer"},
		"a null list":        {"tools/list", result("null"), "no tools"},
		"endless pages":      {"tools/list", body("application/json", `{"jsonrpc":"2.0","id":ID,"result":{"tools":[],"nextCursor":"page ID"}}`), "500 pages"},
		"one empty page":     {"tools/list", result(`{"tools":[],"nextCursor":"again"}`), "no tools"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, _, err := mcp.Connect(t.Context(), newEnv(c.want), []*hostv1.McpServer{serve(t, map[string]answer{c.method: c.answer})})
			wantError(t, err, c.want)
		})
	}
}

func TestABadAnswerIsAnErrorAndTheNextCallWorks(t *testing.T) {
	const events = "text/event-stream"
	for name, c := range map[string]struct {
		answer answer
		want   string
	}{
		"an error":           {body("application/json", `{"jsonrpc":"2.0","id":ID,"error":{"code":-1,"message":"no luck"}}`), "no luck"},
		"null content":       {result(`{"content":[null]}`), ""},
		"no result":          {body("application/json", `{"jsonrpc":"2.0","id":ID}`), ""},
		"cut JSON":           {body("application/json", `{"jsonrpc":"2.0","id":ID,"res`), ""},
		"another's ID":       {body("application/json", `{"jsonrpc":"2.0","id":999,"result":`+fine+`}`), "did not answer"},
		"a web page":         {body("text/html", "<html>"), "text/html"},
		"400":                {status(http.StatusBadRequest), "Bad Request"},
		"403":                {status(http.StatusForbidden), "Forbidden"},
		"500":                {status(http.StatusInternalServerError), "Internal Server Error"},
		"an empty stream":    {body(events, ""), ""},
		"a broken event":     {body(events, "data: {\n\n"), ""},
		"silence":            {silence, "did not answer"},
		"endless progress":   {endless(events, "", `data: {"jsonrpc":"2.0","method":"notifications/progress","params":{}}`+"\n\n"), "did not answer"},
		"an endless message": {endless("application/json", `{"a":"`, strings.Repeat("x", 1<<20)), "16 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tool := connect(t, newEnv(c.want), serve(t, map[string]answer{"tools/call": func(w http.ResponseWriter, r *http.Request, id, params string) {
				if strings.Contains(params, "again") {
					result(fine)(w, r, id, params)
				} else {
					c.answer(w, r, id, params)
				}
			}}))[0]
			_, err := tool.Run(t.Context(), tools.Call{InputJSON: "{}"})
			wantError(t, err, c.want)
			if got, err := tool.Run(t.Context(), tools.Call{InputJSON: `{"again":1}`}); got.Text != "fine" {
				t.Errorf("the next call gave %q, %v", got.Text, err)
			}
		})
	}
}

func TestToolsGetLegalAliasesAndAreCalledByTheirOwnNames(t *testing.T) {
	long := strings.Repeat("n", 70)
	names := []string{"a.b", "a/b", "a_b", long + "1", long + "2", "größe"}
	ref := serve(t, map[string]answer{
		"tools/list": result(`{"tools":[{"inputSchema":{"type":"object"},"name":"` + strings.Join(names, `"},{"inputSchema":{"type":"object"},"name":"`) + `"}]}`),
		"tools/call": func(w http.ResponseWriter, r *http.Request, id, params string) {
			result(fmt.Sprintf(`{"content":[{"type":"text","text":%q}]}`, params))(w, r, id, params)
		},
	})
	first, second, seen := connect(t, newEnv(""), ref), connect(t, newEnv(""), ref), map[string]bool{}
	for i, name := range names {
		alias := first[i].Name
		got, err := first[i].Run(t.Context(), tools.Call{InputJSON: "{}"})
		if seen[alias] || alias != second[i].Name || !regexp.MustCompile(`^s__[\w-]{1,61}$`).MatchString(alias) || !strings.Contains(got.Text, `"`+name+`"`) {
			t.Errorf("%s is %s, then %s, and was called with %s: %v", name, alias, second[i].Name, got.Text, err)
		}
		seen[alias] = true
	}
}

func TestSchemasAreKeptOrAdaptedOrLeftOutWithAWarning(t *testing.T) {
	const tree = `{"$defs":{"n":{"properties":{"next":{"$ref":"#/$defs/n"}}}},"properties":{"root":{"$ref":"#/$defs/n"}},"type":"object"}`
	env, warnings := newEnv(""), ""
	env.Warn = func(_, text string) { warnings += text }
	offered := connect(t, env, serve(t, map[string]answer{"tools/list": result(`{"tools":[null,
		{"name":"tree","inputSchema":` + tree + `},
		{"name":"either","inputSchema":{"oneOf":[{"properties":{"a":{}}},{"properties":{"b":{}}}]}},
		{"name":"referred","inputSchema":{"anyOf":[{"$ref":"#/$defs/a"}]}},
		{"name":"both","inputSchema":{"allOf":[{"required":["a"]},{"required":["a","b"]}]}},
		{"name":"inward","inputSchema":{"anyOf":[{"properties":{"a":{}}},{"properties":{"b":{"$ref":"#/anyOf/0/properties/a"}}}]}},
		{"name":"list","inputSchema":{"type":"array"}}]}`)}))
	if len(offered) != 3 || !strings.Contains(offered[2].InputSchema, `"required":["a","b"]`) || offered[0].InputSchema != tree || offered[1].InputSchema != `{"properties":{"a":{},"b":{}},"type":"object"}` {
		t.Errorf("got %v", offered)
	}
	if !strings.Contains(warnings, `"referred"`) || !strings.Contains(warnings, `"inward"`) || !strings.Contains(warnings, `"list"`) {
		t.Errorf("warnings: %s", warnings)
	}
}

// launched is a shell script as a stdio server. greet answers up to the list of tools.
func launched(t *testing.T, env *mcp.Env, script string) *hostv1.McpServer {
	box, err := sandbox.New(t.Context(), sandbox.Config{Kind: sandbox.None})
	if err == nil {
		env.Cell, err = box.Open(sandbox.Dirs{Workspace: t.TempDir(), Temp: t.TempDir(), Program: t.TempDir()})
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { env.Cell.Close() })
	return &hostv1.McpServer{Name: "s", Transport: "stdio", Command: "bash", Args: []string{"-c", `
		hear() { while read -r && ! [[ $REPLY =~ \"id\":([0-9]+) ]]; do :; done; }
		say() { echo '{"jsonrpc":"2.0","id":'${BASH_REMATCH[1]}',"result":'"$1"'}'; }
		greet() { hear; while [[ $REPLY = *discover* ]]; do ${unknown:-say null}; hear; done; say '` + greeting + `'; hear; say '` + oneTool + `'; }
		` + script}}
}

func TestAStdioServerThatStopsWorkingHangsNoCall(t *testing.T) {
	big := `{"a":"` + strings.Repeat("x", 1<<20) + `"}`
	for name, c := range map[string]struct{ script, input, want string }{
		"it stops reading":      {"greet; sleep 300", big, "did not answer"},
		"it asks and is deaf":   {`greet; for i in $(seq 9 3000); do echo '{"jsonrpc":"2.0","id":'$i',"method":"ping"}'; done; sleep 300`, "{}", "did not answer"},
		"it closes its output":  {"greet; exec >&-; sleep 300", "{}", ""},
		"its line never ends":   {"greet; read -r; cat /dev/zero", "{}", "16 MiB"},
		"a child has its pipes": {"greet; read -r; sleep 300 <&0 & echo gone >&2; exit 3", "{}", "exited with code 3"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := newEnv(c.want)
			ref := launched(t, &env, c.script)
			tool := connect(t, env, ref)[0]
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			var calls sync.WaitGroup
			for range 3 {
				calls.Go(func() {
					_, err := tool.Run(ctx, tools.Call{InputJSON: c.input})
					wantError(t, err, c.want)
				})
			}
			calls.Wait()
		})
	}
}

func TestAStdioServersGroupEndsHoweverTheCallDoes(t *testing.T) {
	for _, ending := range []string{"greet; sleep 300", "exit 1", "sleep 300"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			// The child ignores TERM, and holds the pipe open for as long as it lives.
			pipe := t.TempDir() + "/pipe"
			if err := syscall.Mkfifo(pipe, 0o600); err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			gone := make(chan error)
			go func() {
				held, err := os.Open(pipe)
				if ending == "sleep 300" {
					cancel()
				}
				_, _ = io.ReadAll(held)
				gone <- errors.Join(err, held.Close())
			}()
			env := newEnv("")
			ref := launched(t, &env, "mkdir once || exit 1; trap '' TERM; exec 5>"+pipe+"; sleep 300 & "+ending)
			if _, disconnect, err := mcp.Connect(ctx, env, []*hostv1.McpServer{ref}); err == nil {
				disconnect()
			}
			select {
			case err := <-gone:
				if err != nil {
					t.Fatal(err)
				}
			case <-time.After(time.Minute):
				t.Fatal("the server's child lives on")
			}
		})
	}
}

func TestABannerIsLoggedOnceAndSkipped(t *testing.T) {
	env, warnings := newEnv(""), make(chan string, 10)
	env.Warn = func(_, text string) { warnings <- text }
	ref := launched(t, &env, `echo; echo Welcome; greet; hear; echo '{"level":"info"}'; say '`+fine+`'; read -r`)
	if got, err := connect(t, env, ref)[0].Run(t.Context(), tools.Call{InputJSON: "{}"}); got.Text != "fine" {
		t.Errorf("got %q, %v", got.Text, err)
	}
	if len(warnings) != 1 || !strings.HasSuffix(<-warnings, "Welcome") {
		t.Error("want one warning, with the banner")
	}
}

func TestACallThatTheServerTookIsNotMadeAgain(t *testing.T) {
	var calls atomic.Int32
	tool := connect(t, newEnv(""), serve(t, map[string]answer{
		// The server restarts in the middle of its answer, and then does not know the session.
		"tools/call": func(w http.ResponseWriter, r *http.Request, id, params string) {
			calls.Add(1)
			body("text/event-stream", "id: 1\nretry: 1\ndata:\n\n")(w, r, id, params)
		},
		"": status(http.StatusNotFound),
	}))[0]
	_, err := tool.Run(t.Context(), tools.Call{InputJSON: "{}"})
	if wantError(t, err, "session"); calls.Load() != 1 {
		t.Errorf("the tool ran %d times", calls.Load())
	}
}

func TestAForgottenSessionIsMadeAgainBehindARedirect(t *testing.T) {
	var calls atomic.Int32
	ref := serve(t, map[string]answer{"tools/call": func(w http.ResponseWriter, r *http.Request, id, params string) {
		switch {
		case r.URL.Path != "/moved":
			http.Redirect(w, r, "/moved", http.StatusTemporaryRedirect)
		case calls.Add(1) == 1:
			w.WriteHeader(http.StatusNotFound)
		default:
			result(fine)(w, r, id, params)
		}
	}})
	if got, err := connect(t, newEnv(""), ref)[0].Run(t.Context(), tools.Call{InputJSON: "{}"}); got.Text != "fine" {
		t.Errorf("got %q, %v", got.Text, err)
	}
}

func TestAnAliasNeverBeginsWithADigit(t *testing.T) {
	ref := serve(t, nil)
	ref.Name = "1password"
	if name := connect(t, newEnv(""), ref)[0].Name; !strings.HasPrefix(name, "_1password__t") {
		t.Errorf("the alias is %s", name)
	}
}

func TestTheModelIsToldOfAnEmptyAnswer(t *testing.T) {
	for _, empty := range []string{"null", "{}", `{"content":[]}`} {
		tool := connect(t, newEnv(""), serve(t, map[string]answer{"tools/call": result(empty)}))[0]
		if got, err := tool.Run(t.Context(), tools.Call{InputJSON: "{}"}); !strings.Contains(got.Text, `"s" answered with no content`) {
			t.Errorf("%s gave %q, %v", empty, got.Text, err)
		}
	}
}

func TestACursorThatRepeatsEndsTheListing(t *testing.T) {
	var page []string
	for i := range 1500 {
		page = append(page, fmt.Sprintf(`{"name":"t%d","inputSchema":{"type":"object"}}`, i))
	}
	ref := serve(t, map[string]answer{"tools/list": result(`{"tools":[` + strings.Join(page, ",") + `],"nextCursor":"same"}`)})
	if got := connect(t, newEnv(""), ref); len(got) != len(page) {
		t.Errorf("got %d tools", len(got))
	}
}

func TestTheNewestRevisionIsUsedWhereAServerSpeaksIt(t *testing.T) {
	server := sdk.NewServer(&sdk.Implementation{Name: "s"}, nil)
	schema := json.RawMessage(`{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}`)
	server.AddTool(&sdk.Tool{Name: "t", InputSchema: schema}, func(_ context.Context, req *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: req.Extra.Header.Get("Mcp-Protocol-Version")}}}, nil
	})
	for stateless, want := range map[bool]string{true: "2026-07-28", false: "2025-11-25"} {
		remote := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, &sdk.StreamableHTTPOptions{Stateless: stateless}))
		t.Cleanup(remote.Close)
		tool := connect(t, newEnv(""), &hostv1.McpServer{Name: "s", Transport: "http", Url: remote.URL})[0]
		if got, err := tool.Run(t.Context(), tools.Call{InputJSON: `{"region":"eu"}`}); got.Text != want {
			t.Errorf("the call named %q, %v; want %s", got.Text, err, want)
		}
	}
}

func TestAnOlderServerNeedNotKnowOfNegotiation(t *testing.T) {
	for name, unknown := range map[string]string{"it exits": "exit", "it says nothing": ":"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := newEnv("")
			env.Timeout = 4 * time.Second
			ref := launched(t, &env, "unknown="+unknown+"; greet; hear; say '"+fine+"'; read -r")
			if got, err := connect(t, env, ref)[0].Run(t.Context(), tools.Call{InputJSON: "{}"}); got.Text != "fine" {
				t.Errorf("got %q, %v", got.Text, err)
			}
		})
	}
}
