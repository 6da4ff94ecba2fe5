package exec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/trestle-run/trestle/worker/internal/jobs"
	"github.com/trestle-run/trestle/worker/internal/sandbox/shell"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/files"
)

// background starts, reads or stops one of the calling agent's jobs.
func background(ctx context.Context, env tools.Env, args bashArgs, set *jobs.Set) (tools.Result, error) {
	switch {
	case set == nil:
		return tools.Result{}, errors.New("only an agent has background jobs; end the command with &, and send its output to a file")
	case args.TimeoutMs > 0 && args.Background != "read":
		return tools.Result{}, errors.New(`a background job has no timeout; leave timeoutMs out, or give it with "read" to wait for the job's end`)
	}
	refused := watchRefusals(env)
	report, err := tend(ctx, env, args, set)
	refusals := refused()
	if err != nil {
		return tools.Result{}, err
	}
	text := report.Heading + "\n"
	if report.Lost > 0 {
		text += fmt.Sprintf("[%d earlier bytes were not kept. To have it all, send it to a file.]\n", report.Lost)
	}
	text += cmp.Or(strings.TrimSuffix(report.Output, "\n"), "[No new output.]")
	data := tools.Data{"background": args.Background, "running": report.Running, "truncated": report.Lost > 0}
	if !report.Running {
		data["exitCode"] = report.ExitCode
	}
	return shellResult(env, args.Command, text+refusals, "in the background; it "+report.State, data), nil
}

func tend(ctx context.Context, env tools.Env, args bashArgs, set *jobs.Set) (_ jobs.Report, err error) {
	var job *jobs.Job
	if args.Background == "start" {
		job, err = startJob(ctx, env, args, set)
	} else {
		job, err = set.Find(args.Command)
	}
	switch {
	case err != nil:
		return jobs.Report{}, err
	case args.Background == "stop":
		job.Stop(ctx)
	case args.TimeoutMs > 0:
		job.AwaitEnd(ctx, time.Duration(args.TimeoutMs)*time.Millisecond)
	default:
		job.AwaitNews(ctx)
	}
	if ctx.Err() != nil {
		return jobs.Report{}, ctx.Err()
	}
	return set.Read(job), nil
}

func startJob(ctx context.Context, env tools.Env, args bashArgs, set *jobs.Set) (*jobs.Job, error) {
	dir, err := files.CommandDir(env, args.Cwd)
	if err != nil {
		return nil, err
	}
	req := shell.Request{Script: args.Command, Dir: dir, Env: env.Environ}
	if err := admit(ctx, env, &req); err != nil {
		return nil, err
	}
	return set.Start(ctx, jobs.Place{Cell: env.Cell, Redactor: env.Redactor, Account: env.Account}, req)
}
