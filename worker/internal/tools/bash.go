package tools

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/shell"
)

const defaultTimeoutMs = 60_000

func bashTool(env Env) Tool {
	return define(env.Redactor, Tool{
		Name: "bash",
		Description: "Run a command in a fresh bash with no stdin; cd and variables do not carry over. " +
			"A job started with & keeps running, so send its output to a file. Long output is cut and saved to a file.",
		InputSchema: `{"type":"object","properties":{
			"command":{"type":"string","minLength":1},
			"cwd":{"type":"string","description":"Relative to the working directory"},
			"timeoutMs":{"type":"integer","minimum":1,"maximum":600000,"description":"Default 60000"}
		},"required":["command"],"additionalProperties":false}`,
	}, func(ctx context.Context, args bashArgs, call Call) (Result, error) { return bash(ctx, env, args, call) })
}

type bashArgs struct {
	Command, Cwd string
	TimeoutMs    int
}

func bash(ctx context.Context, env Env, args bashArgs, call Call) (Result, error) {
	dir, err := commandDir(env, args.Cwd)
	if err != nil {
		return Result{}, err
	}
	stdout, stderr := newCapture(env, call, "stdout", maxShown), newCapture(env, call, "stderr", maxShown)
	timeout := time.Duration(cmp.Or(args.TimeoutMs, defaultTimeoutMs)) * time.Millisecond
	ended, err := shell.Run(ctx, env.Cell, shell.Request{
		Role: sandbox.Agent, Script: args.Command, Dir: dir, Env: env.Environ, Timeout: timeout, Stdout: stdout, Stderr: stderr,
	})
	if err != nil {
		return Result{}, err
	}
	status := fmt.Sprintf("exit code %d", ended.ExitCode)
	sections := []string{status}
	if ended.TimedOut {
		status = "timed out"
		sections[0] += fmt.Sprintf(" (timed out after %s and was killed; raise timeoutMs, or run it in the background)", timeout)
	}
	for _, c := range []*capture{stdout, stderr} {
		if text := c.finish(); text != "" {
			sections = append(sections, c.name+":\n"+strings.TrimSuffix(text, "\n"))
		}
	}
	command := clean(env.Redactor.String(args.Command))
	return Result{
		Text: strings.Join(sections, "\n"), Kind: KindShell,
		Summary: fmt.Sprintf("%s (%s)", shorten(command, maxSummary/2), status),
		DataJSON: toJSON(data{
			"command": shorten(command, maxEventChars), "exitCode": ended.ExitCode, "timedOut": ended.TimedOut,
			"truncated": stdout.cut() || stderr.cut(),
		}),
	}, nil
}

// commandDir returns where, inside the cell, a command with the given cwd starts.
func commandDir(env Env, cwd string) (string, error) {
	f, err := openFolder(env)
	if err != nil {
		return "", err
	}
	defer f.root.Close()
	resolved, info, err := f.stat(cwd)
	if err == nil && !info.IsDir() {
		err = errNotDir
	}
	if err != nil {
		return "", fmt.Errorf("cwd %w", f.explain(cwd, err))
	}
	return path.Join(env.Cell.Inside().Workspace, f.cwd, resolved), nil
}
