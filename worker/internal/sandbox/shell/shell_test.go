package shell

import (
	"context"
	"errors"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

func TestMain(m *testing.M) {
	sandbox.Main()
	grace = 300 * time.Millisecond
	os.Exit(m.Run())
}

type writerFunc func([]byte) error

func (f writerFunc) Write(p []byte) (int, error) { return len(p), f(p) }

func open(t *testing.T) sandbox.Cell {
	t.Helper()
	t.Parallel()
	kind := sandbox.None
	if runtime.GOOS == "linux" {
		kind = sandbox.Bubblewrap
	}
	box, err := sandbox.New(t.Context(), sandbox.Config{Kind: kind})
	if err != nil {
		t.Fatal(err)
	}
	cell, err := box.Open(sandbox.Dirs{Workspace: t.TempDir(), Temp: t.TempDir(), Program: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cell.Close() })
	return cell
}

func expect(t *testing.T, cell sandbox.Cell, script string, timeout time.Duration, want string, result Result) {
	t.Helper()
	var stdout, stderr strings.Builder
	got, err := Run(t.Context(), cell, Request{Role: sandbox.Shell, Script: script, Timeout: timeout, Stdout: &stdout, Stderr: &stderr})
	if text := stdout.String() + "|" + stderr.String(); err != nil || got != result || text != want {
		t.Fatalf("Run() = %+v, %v with %q; want %+v with %q", got, err, text, result, want)
	}
}

// awaitGone fails unless the process in the file pid ends.
func awaitGone(t *testing.T, cell sandbox.Cell) {
	t.Helper()
	expect(t, cell, `test -s pid && while kill -0 $(cat pid) 2>/dev/null; do sleep 0.01; done`, time.Minute, "|", Result{})
}

func TestRun(t *testing.T) {
	cell := open(t)
	expect(t, cell, "cat; echo a | tr a b; cat >&2 <<END\nc\nEND", 0, "b\n|c\n", Result{})
	expect(t, cell, "exit 3", 0, "|", Result{ExitCode: 3})
	expect(t, cell, "-x 2>/dev/null", 0, "|", Result{ExitCode: 127})
	expect(t, cell, "wc -c <<END | tr -d ' '\n"+strings.Repeat("x", 999_999)+"\nEND\nexit 4", 0, "1000000\n|", Result{ExitCode: 4})
}

func TestRefusals(t *testing.T) {
	cell := open(t)
	for want, script := range map[string]string{"limit": strings.Repeat("x", MaxScript+1), "NUL": "a\x00"} {
		if _, err := Run(t.Context(), cell, Request{Role: sandbox.Shell, Script: script}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Run() error = %v, want %q", err, want)
		}
	}
}

func TestBackgroundChildKeepsWriting(t *testing.T) {
	cell := open(t)
	expect(t, cell, `mkfifo go done; (cat go; head -c 1000000 /dev/zero; echo $? >done) & echo started`, 0, "started\n|", Result{LeftRunning: true})
	expect(t, cell, `: >go; cat done`, time.Minute, "0\n|", Result{})
	if _, err := Run(t.Context(), cell, Request{Role: sandbox.Shell, Script: "yes &"}); err != nil {
		t.Fatal(err)
	}
}

func TestLeftRunning(t *testing.T) {
	scripts := map[string]string{"in the background": `sleep 300 &`, "with nohup": `nohup sleep 300 >/dev/null 2>&1 &`}
	if runtime.GOOS == "linux" {
		scripts["as a daemon"] = `setsid -f env -i sleep 300 <&- >&- 2>&-`
	}
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			cell := open(t)
			expect(t, cell, script, 0, "|", Result{LeftRunning: true})
			// What the first command left is not held against later ones.
			expect(t, cell, `sleep 0 & wait`, 0, "|", Result{})
			expect(t, cell, `echo filtered > >(tee log >/dev/null)`, 0, "|", Result{})
		})
	}
}

func TestSlowWriterLosesNothing(t *testing.T) {
	cell, total := open(t), 0
	slow := writerFunc(func(p []byte) error {
		time.Sleep(2 * drainTime)
		total += len(p)
		return nil
	})
	if _, err := Run(t.Context(), cell, Request{Role: sandbox.Shell, Script: "head -c 60000 /dev/zero; sleep 300 &", Stdout: slow}); err != nil || total != 60000 {
		t.Fatalf("got %d bytes, %v", total, err)
	}
}

func TestTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		script string
		code   int
	}{
		"obeys":         {`sleep 300 &`, 143},
		"exits 0":       {`trap 'exit 0' TERM; sleep 300 &`, 143},
		"ignores":       {`trap '' TERM; sleep 300 &`, 137},
		"child ignores": {`(trap '' TERM; exec sleep 300) &`, 143},
	} {
		t.Run(name, func(t *testing.T) {
			cell := open(t)
			expect(t, cell, c.script+` echo $! >pid; wait`, time.Second, "|", Result{ExitCode: c.code, TimedOut: true})
			awaitGone(t, cell)
		})
	}
}

func TestCancelAndWriterErrorKill(t *testing.T) {
	cell := open(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	full := errors.New("full")
	check := func(w writerFunc, want error) {
		t.Helper()
		if _, err := Run(ctx, cell, Request{Role: sandbox.Shell, Script: `sleep 300 & echo $! >pid; echo; wait`, Stdout: w}); !errors.Is(err, want) {
			t.Fatalf("Run() error = %v, want %v", err, want)
		}
		awaitGone(t, cell)
	}
	check(func([]byte) error { return full }, full)
	check(func([]byte) error { cancel(); return nil }, context.Canceled)
}
