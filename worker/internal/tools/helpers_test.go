package tools_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

func TestMain(m *testing.M) {
	sandbox.Main()
	os.Exit(m.Run())
}

const (
	token = "zq-token-value-jxjx"
	key   = "zq-first-line\nzq2\nzq-third-line"
)

type (
	args  map[string]any
	files map[string]string
)

// bench is a workspace with its tools.
type bench struct {
	*testing.T
	env tools.Env
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func newBench(t *testing.T, content files) *bench {
	t.Parallel()
	kind := sandbox.None
	if runtime.GOOS == "linux" {
		kind = sandbox.Bubblewrap
	}
	dirs := sandbox.Dirs{Workspace: t.TempDir(), Temp: t.TempDir(), Program: t.TempDir()}
	b := &bench{t, tools.Env{
		Root: must(os.OpenRoot(dirs.Workspace)), Locks: new(tools.Locks), Cwd: ".", TempDir: dirs.Temp, Environ: []string{"PATH=/usr/bin:/bin"},
		Cell: must(must(sandbox.New(t.Context(), sandbox.Config{Kind: kind})).Open(dirs)), Redactor: redact.New(), Web: &tools.Web{},
	}}
	t.Cleanup(func() { b.env.Cell.Close(); b.env.Root.Close() })
	b.env.Redactor.Add("TOKEN", token)
	b.env.Redactor.Add("KEY", key)
	for name, text := range content {
		b.put(name, text)
	}
	return b
}

func (b *bench) put(name, text string) {
	check(b.env.Root.MkdirAll(filepath.Dir(name), 0o755))
	check(b.env.Root.WriteFile(name, []byte(text), 0o644))
}

func (b *bench) holds(name, want string) {
	b.Helper()
	if got := string(must(b.env.Root.ReadFile(name))); got != want {
		b.Errorf("%s holds %q, want %q", name, got, want)
	}
}

func (b *bench) tool(name string) tools.Tool {
	return must(tools.Builtins(b.env, "", []string{name}))[0]
}

// call runs a tool, and checks what must be true of every result.
func (b *bench) call(tool tools.Tool, input args) (tools.Result, error) {
	b.Helper()
	result, err := tool.Run(b.Context(), tools.Call{InputJSON: string(must(json.Marshal(input)))})
	all := result.Text + result.Summary + result.DataJSON
	if err != nil {
		all = err.Error()
	} else if result.Kind == "" || result.Summary == "" || strings.Contains(result.Summary, "\n") || !json.Valid([]byte(result.DataJSON)) {
		b.Errorf("bad event fields: %q %q %q", result.Kind, result.Summary, result.DataJSON)
	}
	if strings.Contains(all, "zq") || strings.Contains(all, "jxjx") || strings.Contains(all, "\x00") || !utf8.ValidString(all) {
		b.Errorf("%s gave part of a secret, or broken text: %.300q", tool.Name, all)
	}
	return result, err
}

func (b *bench) run(name string, input args) tools.Result {
	b.Helper()
	result, err := b.call(b.tool(name), input)
	if err != nil {
		b.Errorf("%s: %v", name, err)
	}
	return result
}

func (b *bench) gives(name string, input args, want string) {
	b.Helper()
	if got := b.run(name, input).Text; got != want {
		b.Errorf("%s %.100v gave %.300q, want %.300q", name, input, got, want)
	}
}

func (b *bench) ends(name string, input args, want string) {
	b.Helper()
	if got := b.run(name, input).Text; !strings.HasSuffix(got, want) {
		b.Errorf("%s %v ends with %q, want %q", name, input, got[max(0, len(got)-200):], want)
	}
}

func (b *bench) fails(name string, input args, want string) {
	b.Helper()
	if _, err := b.call(b.tool(name), input); err == nil || !strings.Contains(err.Error(), want) {
		b.Errorf("%s %.100v: error = %v, want %q", name, input, err, want)
	}
}
