package sandbox_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

func TestNone(t *testing.T) { testContract(t, sandbox.Config{Kind: sandbox.None}) }

func testContract(t *testing.T, config sandbox.Config) {
	t.Setenv("OF_THE_WORKER", "leaked")
	for name, role := range roles {
		t.Run(name, func(t *testing.T) { testRole(t, config, name, role) })
	}

	t.Run("a pause stops every role, and what has left its group", func(t *testing.T) { testPause(t, config) })
	t.Run("files that are mapped for writing are found", func(t *testing.T) { testMappedFiles(t, config) })

	t.Run("a background process lasts until a later command ends it", func(t *testing.T) {
		cell, _ := open(t, config)
		p, out := start(t, cell, script(sandbox.Agent, `sleep 300 & echo $! >pid`))
		must(p.Wait())
		expect(t, cell, script(sandbox.Agent, `kill $(cat pid)`), "", 0)
		finish(t, p, out, "", 0)
	})
	t.Run("a group is signalled after its leader has gone", func(t *testing.T) {
		cell, _ := open(t, config)
		p, out := start(t, cell, script(sandbox.Shell, `sleep 300 &`))
		must(p.Wait())
		if err := p.Signal(syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		finish(t, p, out, "", 0)
	})
	t.Run("concurrent commands keep their own results", func(t *testing.T) {
		cell, _ := open(t, config)
		var group sync.WaitGroup
		for i := range 20 {
			group.Go(func() {
				if code := must(must(cell.Start(t.Context(), script(sandbox.Agent, fmt.Sprint("exit ", i)))).Wait()); code != i {
					t.Errorf("command %d exited with %d", i, code)
				}
			})
		}
		group.Wait()
	})
	t.Run("a command that cannot start says why", func(t *testing.T) {
		cell, _ := open(t, config)
		for want, cmd := range map[string]sandbox.Command{
			"no-such-program": {Args: []string{"no-such-program"}},
			"/no/such/dir":    {Args: []string{"true"}, Dir: "/no/such/dir"},
			"NUL":             {Args: []string{"true"}, Env: []string{"A=\x00"}},
			"too long":        {Args: []string{"true", strings.Repeat("x", 4<<20)}},
		} {
			cmd.Role = sandbox.Shell
			if _, err := cell.Start(t.Context(), cmd); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("Start() error = %v, want %q", err, want)
			}
		}
	})
	t.Run("a box outlasts a stray signal", func(t *testing.T) {
		cell, _ := open(t, config)
		expect(t, cell, script(sandbox.Agent, `echo $PPID >box; kill $PPID`), "", 0)
		expect(t, cell, script(sandbox.Agent, `test $PPID = $(cat box)`), "", 0)
	})
	t.Run("a dead box is replaced", func(t *testing.T) {
		cell, _ := open(t, config)
		expect(t, cell, script(sandbox.Agent, `true`), "", 0)
		sandbox.KillSupervisor(cell, sandbox.Agent)
		expect(t, cell, script(sandbox.Agent, `echo again`), "again\n", 0)
	})
}

func testRole(t *testing.T, config sandbox.Config, name string, role sandbox.Role) {
	t.Run("gets its environment, directories and files", func(t *testing.T) {
		cell, host := open(t, config)
		stdin, feed := pipe(t)
		extra, theirs := pipe(t)
		cmd := script(role, `read line; cat "$P/code"; echo "$line $A [$OF_THE_WORKER]"; echo w >w; echo t >"$T/t"; echo extra >&3; exit 7`)
		cmd.Env = append(cmd.Env, "A=a=b", "P="+cell.Inside().Program, "T="+cell.Inside().Temp)
		cmd.Stdin, cmd.ExtraFiles = stdin, []*os.File{theirs}
		p, out := start(t, cell, cmd)
		theirs.Close()
		if err := os.WriteFile(filepath.Join(host.Program, "code"), []byte("late\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		must(feed.WriteString("go\n"))
		finish(t, p, out, "late\ngo a=b []\n", 7)
		got := string(must(io.ReadAll(extra))) + string(must(os.ReadFile(host.Workspace+"/w"))) + string(must(os.ReadFile(host.Temp+"/t")))
		if got != "extra\nw\nt\n" {
			t.Errorf("it wrote %q", got)
		}
	})
	t.Run("gets no other descriptor", func(t *testing.T) {
		r, _ := pipe(t)
		defer syscall.Close(must(syscall.Dup(int(r.Fd())))) // As if inherited: it stays open across exec.
		cell, _ := open(t, config)
		expect(t, cell, script(role, `cat; for n in {3..99}; do test -e /dev/fd/$n && echo $n; done; true`), "", 0)
	})
	t.Run("a signal reaches its group", func(t *testing.T) {
		cell, _ := open(t, config)
		for text, want := range map[string]int{``: 143, `trap 'exit 5' TERM;`: 5} {
			p, out := start(t, cell, script(role, text+`sh -c 'echo ready; exec sleep 300' & wait`))
			awaitReady(t, out)
			if err := p.Signal(syscall.SIGTERM); err != nil {
				t.Fatal(err)
			}
			finish(t, p, out, "", want)
		}
	})
	t.Run("is gone when Close returns", func(t *testing.T) {
		cell, _ := open(t, config)
		p, out := start(t, cell, script(role, stubborn))
		awaitReady(t, out)
		if err := cell.Close(); err != nil {
			t.Fatal(err)
		}
		// Without waiting: the pipe has ended only if nobody holds it.
		_ = must(out.SyscallConn()).Read(func(fd uintptr) bool {
			if n, err := syscall.Read(int(fd), make([]byte, 99)); n != 0 {
				t.Errorf("a process still holds the pipe: %d, %v", n, err)
			}
			return true
		})
		finish(t, p, out, "", 137)
		if _, err := cell.Start(t.Context(), script(role, "true")); !errors.Is(err, sandbox.ErrClosed) {
			t.Errorf("Start() error = %v", err)
		}
	})
	t.Run("is gone when closed while it starts", func(t *testing.T) {
		cell, _ := open(t, config)
		p, out := start(t, cell, script(role, "exec sleep 300"))
		if err := cell.Close(); err != nil {
			t.Fatal(err)
		}
		finish(t, p, out, "", 137)
	})
	t.Run("dies with the worker", func(t *testing.T) {
		out, w := pipe(t)
		worker := exec.CommandContext(t.Context(), must(os.Executable()), "worker", config.Kind, name, t.TempDir())
		worker.Stdout, worker.Stderr = w, w
		if err := worker.Start(); err != nil {
			t.Fatal(err)
		}
		w.Close()
		awaitReady(t, out)
		_ = worker.Process.Kill()
		_ = worker.Wait()
		if _, err := io.ReadAll(out); err != nil {
			t.Errorf("a process still holds the pipe: %v", err)
		}
	})
	t.Run("outlasts the thread that started it", func(t *testing.T) {
		cell, _ := open(t, config)
		stdin, feed := pipe(t)
		out, w := pipe(t)
		cmd := script(role, `echo ready; read line; echo $line`)
		cmd.Stdin, cmd.Stdout = stdin, w
		started := make(chan sandbox.Process)
		go func() {
			runtime.LockOSThread() // The thread ends with this goroutine.
			p := must(cell.Start(t.Context(), cmd))
			must(out.Read(make([]byte, 99)))
			started <- p
		}()
		p := <-started
		w.Close()
		expect(t, cell, script(role, "true"), "", 0)
		must(feed.WriteString("alive\n"))
		finish(t, p, out, "alive\n", 0)
	})
}
