package program

import (
	"cmp"
	"context"
	"path"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/shell"
	"github.com/trestle-run/trestle/worker/internal/tools/files"
)

const (
	maxShells     = 256
	defaultBuffer = 16 << 20
)

func (p *Program) runShell(ctx context.Context, call *hostv1.ShellCall, mark string) (_ *hostv1.Reply, leftRunning bool, _ error) {
	if err := p.Budget.Check(ctx); err != nil {
		return nil, false, err
	}
	select {
	case p.shells <- struct{}{}:
		defer func() { <-p.shells }()
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
	workspace := p.Process.Cell.Inside().Workspace
	cwd, err := files.CheckCwd(p.Workspace, workspace, call.GetCwd())
	if err != nil {
		return nil, false, fault.From(err).WithHint("give shell() an existing directory, relative to the workspace")
	}
	limit := cmp.Or(int(call.GetMaxBuffer()), defaultBuffer)
	stdout, stderr := &buffer{name: "stdout", limit: limit}, &buffer{name: "stderr", limit: limit}
	result, err := shell.Run(ctx, p.Process.Cell, shell.Request{
		Role: sandbox.Shell, Mark: mark, Script: call.GetCommand(), Dir: path.Join(workspace, cwd),
		Env:     node.Environ(p.Process.Env, p.Env, p.Sessions.Display(), call.GetEnv()),
		Timeout: time.Duration(call.GetTimeoutMs()) * time.Millisecond, Stdout: stdout, Stderr: stderr,
	})
	return &hostv1.Reply{Kind: &hostv1.Reply_Shell{Shell: &hostv1.ShellResult{
		ExitCode: int32(result.ExitCode), Stdout: stdout.data, Stderr: stderr.data,
	}}}, result.LeftRunning, err
}

type buffer struct {
	name  string
	limit int
	data  []byte
}

func (b *buffer) Write(data []byte) (int, error) {
	if len(b.data)+len(data) > b.limit {
		return 0, fault.New(fault.LimitExceeded, "the command wrote more to %s than maxBuffer, which is %d bytes", b.name, b.limit).
			WithHint("raise maxBuffer, or send the output to a file")
	}
	b.data = append(b.data, data...)
	return len(data), nil
}
