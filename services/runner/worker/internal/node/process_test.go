package node_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/services/runner/worker/internal/node"
	"github.com/trestle-run/trestle/services/runner/worker/internal/sandbox"
)

func TestMain(m *testing.M) {
	sandbox.Main()
	os.Exit(m.Run())
}

// finished returns a process that has run a program, and what that returned.
func finished(t *testing.T, source string, first ...*hostv1.WorkerMessage) (*node.Process, string) {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	installed, err := node.Find(t.Context(), "node")
	check(err)
	box, err := sandbox.New(t.Context(), sandbox.Config{Kind: sandbox.Bubblewrap, ReadOnly: installed.Needs})
	check(err)
	pool := node.NewPool(box, installed, t.TempDir(), 0)
	t.Cleanup(pool.Close)
	p, err := pool.Take(t.Context(), nil, nil)
	check(err)
	t.Cleanup(func() { check(p.Close()) })
	check(os.WriteFile(filepath.Join(p.Dirs.Program, "program.mjs"), []byte(source), 0o644))
	start := &hostv1.Start{Bundle: filepath.Join(p.Cell.Inside().Program, "program.mjs"), RunId: "real"}
	for _, message := range append(first, &hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Start{Start: start}}) {
		check(p.Send(message))
	}
	message, err := p.Receive()
	check(err)
	if message.GetFinish().GetOutputJson() == "" {
		t.Fatalf("the program said %v", message)
	}
	return p, message.GetFinish().GetOutputJson()
}

func TestAnAttemptMayBeginDuringTheRehearsal(t *testing.T) {
	_, got := finished(t, `import { runtime } from "@trestle/sdk";
		export default async () => { await import("./rehearsal.mjs"); return runtime.runId };`,
		&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Rehearse{Rehearse: true}})
	if got != `"real"` {
		t.Errorf("the program saw the run %s", got)
	}
}

func TestAHaltedProcessLosesNoOutput(t *testing.T) {
	p, _ := finished(t, `import fs from "node:fs"; export default () => fs.writeSync(1, "x".repeat(30000));`)
	p.Stop()
	var stdout strings.Builder
	p.CopyOutput(&stdout, io.Discard)
	if p.AwaitOutput(); stdout.Len() != 30000 {
		t.Errorf("%d bytes came", stdout.Len())
	}
}
