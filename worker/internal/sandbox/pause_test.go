package sandbox_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

func testPause(t *testing.T, config sandbox.Config) {
	cell, dirs := open(t, config)
	var shell sandbox.Process
	for name, role := range roles {
		p, out := start(t, cell, script(role, `$(command -v setsid) sh -c 'echo >>`+name+`; echo ready; while sleep 0.01; do echo >>`+name+`; done' & wait`))
		awaitReady(t, out)
		if role == sandbox.Shell {
			shell = p
		}
	}
	written := func(name string) int64 { return must(os.Stat(filepath.Join(dirs.Workspace, name))).Size() }

	resume := cell.Pause()
	timer, stop := sandbox.WithTimeout(t.Context(), cell, 100*time.Millisecond, nil)
	defer stop()
	time.Sleep(50 * time.Millisecond) // For the signals to arrive.
	before := map[string]int64{}
	for name := range roles {
		before[name] = written(name)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := cell.Start(ctx, script(sandbox.Shell, "true")); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Start() during a pause = %v, want it to wait", err)
	}
	if err := shell.Signal(syscall.Signal(0)); err != nil {
		t.Errorf("the supervisor does not answer during a pause: %v", err)
	}
	for name := range roles {
		if written(name) != before[name] {
			t.Errorf("the %s went on during the pause", name)
		}
	}

	if timer.Err() != nil {
		t.Error("a timeout ran out during the pause")
	}

	resume()
	<-timer.Done()
	if paused := cell.PausedFor(); paused < 200*time.Millisecond {
		t.Errorf("PausedFor() = %s", paused)
	}
	for name := range roles {
		for deadline := time.Now().Add(time.Minute); written(name) == before[name]; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("the %s did not go on", name)
			}
		}
	}
	cell.Pause() // The clean-up checks that a paused cell can be closed.
}
