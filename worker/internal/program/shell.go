package program

import (
	"cmp"
	"context"
	"io"
	"path"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/shell"
	"github.com/trestle-run/trestle/worker/internal/tools/files"
)

const (
	maxShells     = 256
	defaultBuffer = 16 << 20
)

func (p *Program) runShell(ctx context.Context, call *hostv1.ShellCall, mark string, why purpose) (*hostv1.Reply, shell.Result, error) {
	if err := p.Budget.Check(ctx); err != nil {
		return nil, shell.Result{}, err
	}
	select {
	case p.shells <- struct{}{}:
		defer func() { <-p.shells }()
	case <-ctx.Done():
		return nil, shell.Result{}, ctx.Err()
	}
	workspace := p.Process.Cell.Inside().Workspace
	cwd, err := files.CheckCwd(p.Workspace, workspace, call.GetCwd())
	if err != nil {
		return nil, shell.Result{}, fault.From(err).WithHint("give shell() an existing directory, relative to the workspace")
	}
	limit := cmp.Or(int(call.GetMaxBuffer()), defaultBuffer)
	stdout, stderr := &spool{name: "stdout", dir: p.SpoolDir, limit: limit}, &spool{name: "stderr", dir: p.SpoolDir, limit: limit}
	defer stdout.close()
	defer stderr.close()
	endWork := p.Taint.ProgramWorks()
	env, err := p.shellEnviron(call)
	if err != nil {
		endWork()
		return nil, shell.Result{}, err
	}
	request := shell.Request{
		Role: sandbox.Shell, Mark: mark, Script: call.GetCommand(), Dir: path.Join(workspace, cwd),
		Env:     env,
		Timeout: time.Duration(call.GetTimeoutMs()) * time.Millisecond, Stdout: stdout, Stderr: stderr,
	}
	if why == forResult && !call.GetQuiet() {
		watched := p.Team.Tools.Live.Command(outline(p.Mask.Text(call.GetCommand())))
		defer watched.Close()
		request.Stdout, request.Stderr = io.MultiWriter(stdout, watched.Stdout()), io.MultiWriter(stderr, watched.Stderr())
	}
	result, err := shell.Run(ctx, p.Process.Cell, request)
	endWork()
	ended := &hostv1.ShellResult{ExitCode: int32(result.ExitCode)}
	if err == nil {
		err = p.admitOutput(ctx, stdout.size+stderr.size)
	}
	if err == nil {
		ended.Stdout, err = stdout.read()
	}
	if err == nil {
		ended.Stderr, err = stderr.read()
	}
	return &hostv1.Reply{Kind: &hostv1.Reply_Shell{Shell: ended}}, result, err
}
