// Package exec holds the tools that run a model's code in the sandbox: bash and run_code.
package exec

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/shell"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/files"
)

const defaultTimeoutMs = 60_000

// Bash returns the tool bash.
func Bash(env tools.Env) tools.Tool {
	return tools.Define(env.Redactor, tools.Tool{
		Name: "bash",
		Description: "Run a command in a fresh bash with no stdin; cd and variables do not carry over. " +
			"A job started with & keeps running, so send its output to a file. Long output is cut and saved to a file.",
		InputSchema: `{"type":"object","properties":{
			"command":{"type":"string","minLength":1},
			"cwd":{"type":"string","description":"Relative to the working directory"},
			"timeoutMs":{"type":"integer","minimum":1,"maximum":600000,"description":"Default 60000"}
		},"required":["command"],"additionalProperties":false}`,
	}, func(ctx context.Context, args bashArgs, call tools.Call) (tools.Result, error) {
		return bash(ctx, env, args, call)
	})
}

type bashArgs struct {
	Command, Cwd string
	TimeoutMs    int
}

func bash(ctx context.Context, env tools.Env, args bashArgs, call tools.Call) (tools.Result, error) {
	dir, err := files.CommandDir(env, args.Cwd)
	if err != nil {
		return tools.Result{}, err
	}
	watched := watch(env, call)
	defer watched.Close()
	stdout, stderr := newCapture(env, watched.Stdout(), "stdout", maxShown), newCapture(env, watched.Stderr(), "stderr", maxShown)
	defer stdout.close()
	defer stderr.close()
	timeout := time.Duration(cmp.Or(args.TimeoutMs, defaultTimeoutMs)) * time.Millisecond
	ended, refused, err := run(ctx, env, shell.Request{Script: args.Command, Dir: dir, Env: env.Environ, Timeout: timeout, Stdout: stdout, Stderr: stderr})
	if err != nil {
		return tools.Result{}, err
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
	command := tools.Clean(env.Redactor.String(args.Command))
	return tools.Result{
		Text: strings.Join(sections, "\n") + refused, Kind: tools.KindShell,
		Summary: fmt.Sprintf("%s (%s)", tools.Shorten(command, tools.MaxSummary/2), status),
		DataJSON: tools.ToJSON(tools.Data{
			"command": tools.Shorten(command, tools.MaxEventChars), "exitCode": ended.ExitCode, "timedOut": ended.TimedOut,
			"truncated": stdout.cut() || stderr.cut(),
		}),
	}, nil
}

// run runs a model's command. refused has a line for each connection that the run's rules kept from being made meanwhile.
func run(ctx context.Context, env tools.Env, req shell.Request) (_ shell.Result, refused string, _ error) {
	if env.MayRunCode != nil {
		if err := env.MayRunCode(ctx); err != nil {
			return shell.Result{}, "", err
		}
	}
	req.Role, req.Group = sandbox.Agent, env.Group
	refusals := env.Web.Network.WatchRefusals()
	ended, err := shell.Run(ctx, env.Cell, req)
	for _, refusal := range refusals() {
		refused += "\n[" + tools.Clean(env.Redactor.String(refusal)) + ".]"
	}
	return ended, refused, err
}
