// Package toolstest gives the tests of tools a workspace, a sandbox and two secrets.
// Their TestMain must call sandbox.Main.
package toolstest

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/jobs"
	"github.com/trestle-run/trestle/worker/internal/live"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/egress"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/builtin"
)

// The secrets that a Bench knows.
const (
	// Its ends have both cases, so that no random file name can hold one.
	Token = "zQ-token-value-jXjx"
	Key   = "zQ-first-line\nzQ2\nzQ-third-line"
)

type (
	// Args are the arguments of a call.
	Args map[string]any
	// Files are contents by path.
	Files map[string]string
)

// Bench is a workspace with its tools.
type Bench struct {
	*testing.T
	Env  tools.Env
	Jobs *jobs.Set
}

// Must panics on an error.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Check panics on an error.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// New makes the test parallel, and gives it a workspace that holds content.
func New(t *testing.T, content Files) *Bench {
	t.Parallel()
	kind := sandbox.None
	if runtime.GOOS == "linux" {
		kind = sandbox.Bubblewrap
	}
	dirs := sandbox.Dirs{Workspace: t.TempDir(), Temp: t.TempDir(), Program: t.TempDir()}
	b := &Bench{T: t, Jobs: new(jobs.Set), Env: tools.Env{
		Root: Must(os.OpenRoot(dirs.Workspace)), Locks: new(tools.Locks), Cwd: ".", TempDir: dirs.Temp, Environ: []string{"PATH=/usr/bin:/bin"},
		Cell: Must(Must(sandbox.New(t.Context(), sandbox.Config{Kind: kind})).Open(dirs)), Redactor: redact.New(), Live: new(live.Log),
	}}
	b.Env.Web = &tools.Web{Network: Must(egress.New(descriptor.Egress{Level: "none"}, new(netguard.Guard), func(*runnerv1.Event) {})).Network(b.Env.Cell)}
	t.Cleanup(func() { b.Env.Cell.Close(); b.Env.Root.Close() })
	b.Env.Redactor.Add("TOKEN", Token)
	b.Env.Redactor.Add("KEY", Key)
	for name, text := range content {
		b.Put(name, text)
	}
	return b
}

// Put writes a file of the workspace.
func (b *Bench) Put(name, text string) {
	Check(b.Env.Root.MkdirAll(filepath.Dir(name), 0o755))
	Check(b.Env.Root.WriteFile(name, []byte(text), 0o644))
}

// Holds checks the content of a file.
func (b *Bench) Holds(name, want string) {
	b.Helper()
	if got := string(Must(b.Env.Root.ReadFile(name))); got != want {
		b.Errorf("%s holds %q, want %q", name, got, want)
	}
}

// Tool returns a built-in tool.
func (b *Bench) Tool(name string) tools.Tool {
	return Must(builtin.Select(b.Env, "", []string{name}))[0]
}

// Call runs a tool, and checks what must be true of every result.
func (b *Bench) Call(tool tools.Tool, input Args) (tools.Result, error) {
	b.Helper()
	result, err := tool.Run(b.Context(), tools.Call{InputJSON: string(Must(json.Marshal(input))), Jobs: b.Jobs})
	all := result.Text + result.Summary + result.DataJSON
	if err != nil {
		all = err.Error()
	} else if result.Kind == "" || result.Summary == "" || strings.Contains(result.Summary, "\n") || !json.Valid([]byte(result.DataJSON)) {
		b.Errorf("bad event fields: %q %q %q", result.Kind, result.Summary, result.DataJSON)
	}
	if strings.Contains(all, "zQ") || strings.Contains(all, "jXjx") || strings.Contains(all, "\x00") || !utf8.ValidString(all) {
		b.Errorf("%s gave part of a secret, or broken text: %.300q", tool.Name, all)
	}
	return result, err
}

// Use calls a built-in tool that must succeed.
func (b *Bench) Use(name string, input Args) tools.Result {
	b.Helper()
	result, err := b.Call(b.Tool(name), input)
	if err != nil {
		b.Errorf("%s: %v", name, err)
	}
	return result
}

// Gives checks the text of a call's result.
func (b *Bench) Gives(name string, input Args, want string) {
	b.Helper()
	if got := b.Use(name, input).Text; got != want {
		b.Errorf("%s %.100v gave %.300q, want %.300q", name, input, got, want)
	}
}

// Ends checks how the text of a call's result ends.
func (b *Bench) Ends(name string, input Args, want string) {
	b.Helper()
	if got := b.Use(name, input).Text; !strings.HasSuffix(got, want) {
		b.Errorf("%s %v ends with %q, want %q", name, input, got[max(0, len(got)-200):], want)
	}
}

// Fails checks that a call fails with an error that holds want.
func (b *Bench) Fails(name string, input Args, want string) {
	b.Helper()
	if _, err := b.Call(b.Tool(name), input); err == nil || !strings.Contains(err.Error(), want) {
		b.Errorf("%s %.100v: error = %v, want %q", name, input, err, want)
	}
}

// WantFault checks that err has the code and a hint, and that its message holds want.
func WantFault(t *testing.T, err error, code, want string) {
	t.Helper()
	if f, ok := errors.AsType[*fault.Error](err); !ok || f.Code != code || f.Hint == "" || !strings.Contains(f.Message, want) {
		t.Errorf("error = %v, want %s naming %q", err, code, want)
	}
}
