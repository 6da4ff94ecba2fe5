package sandbox_test

import (
	"bufio"
	"context"
	"io"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

var roles = map[string]sandbox.Role{"program": sandbox.Program, "shell": sandbox.Shell, "agent": sandbox.Agent}

// stubborn leaves processes that hold stdout, one of them in a session of its own where that can be tracked.
const stubborn = `trap '' TERM HUP; sleep 300 & if command -v setsid >/dev/null; then setsid sh -c 'echo ready; exec sleep 300' & else echo ready; fi; wait`

func TestMain(m *testing.M) {
	sandbox.Main()
	if len(os.Args) == 5 && os.Args[1] == "worker" {
		actAsWorker(os.Args[2], roles[os.Args[3]], os.Args[4])
	}
	os.Exit(m.Run())
}

// actAsWorker starts stubborn on this process's stdout and waits to be killed.
func actAsWorker(kind string, role sandbox.Role, dir string) {
	box := must(sandbox.New(context.Background(), sandbox.Config{Kind: kind}))
	cell := must(box.Open(sandbox.Dirs{Workspace: dir, Temp: dir, Program: dir}))
	cmd := script(role, stubborn)
	cmd.Stdout = os.Stdout
	must(must(cell.Start(context.Background(), cmd)).Wait())
	runtime.KeepAlive(cell)
	os.Exit(1)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, config sandbox.Config) (sandbox.Cell, sandbox.Dirs) {
	t.Helper()
	box, err := sandbox.New(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	dirs := sandbox.Dirs{Workspace: t.TempDir(), Temp: t.TempDir(), Program: t.TempDir()}
	cell := must(box.Open(dirs))
	t.Cleanup(func() {
		if err := cell.Close(); err != nil {
			t.Error(err)
		}
	})
	return cell, dirs
}

func script(role sandbox.Role, text string) sandbox.Command {
	return sandbox.Command{Role: role, Args: []string{"bash", "-c", text}, Env: []string{"PATH=/usr/bin:/bin"}}
}

func pipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	_ = r.SetDeadline(time.Now().Add(time.Minute))
	t.Cleanup(func() { r.Close(); w.Close() })
	return r, w
}

func start(t *testing.T, cell sandbox.Cell, cmd sandbox.Command) (sandbox.Process, *os.File) {
	t.Helper()
	r, w := pipe(t)
	defer w.Close()
	cmd.Stdout, cmd.Stderr = w, w
	p, err := cell.Start(t.Context(), cmd)
	if err != nil {
		t.Fatal(err)
	}
	return p, r
}

func awaitReady(t *testing.T, out io.Reader) {
	t.Helper()
	if line, err := bufio.NewReader(out).ReadString('\n'); line != "ready\n" {
		t.Fatalf("got %q, %v; want ready", line, err)
	}
}

// finish expects the rest of the output, up to its end, and the exit code.
func finish(t *testing.T, p sandbox.Process, out io.Reader, want string, wantCode int) {
	t.Helper()
	if got, err := io.ReadAll(out); err != nil || string(got) != want {
		t.Fatalf("output = %q, %v; want %q", got, err, want)
	}
	if code, err := p.Wait(); err != nil || code != wantCode {
		t.Fatalf("Wait() = %d, %v; want %d", code, err, wantCode)
	}
}

func expect(t *testing.T, cell sandbox.Cell, cmd sandbox.Command, want string, wantCode int) {
	t.Helper()
	p, out := start(t, cell, cmd)
	finish(t, p, out, want, wantCode)
}
