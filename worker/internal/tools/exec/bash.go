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

const (
	defaultTimeoutMs = 60_000
	aboutBackground  = "start leaves the command running until you finish, and takes no timeoutMs. With the same command, " +
		"read shows its new output (after waiting timeoutMs for its end, if given) and stop ends it"
)

// Bash returns the tool bash.
func Bash(env tools.Env) tools.Tool {
	return tools.Define(env.Redactor, tools.Tool{
		Name: "bash",
		Description: "Run a command in a fresh bash with no stdin; cd and variables do not carry over. " +
			"Long output is cut and saved to a file. For a server or a watcher, use background.",
		InputSchema: `{"type":"object","properties":{
			"command":{"type":"string","minLength":1},
			"cwd":{"type":"string","description":"Relative to the working directory"},
			"timeoutMs":{"type":"integer","minimum":1,"maximum":600000,"description":"Default 60000"},
			"background":{"enum":["start","read","stop"],"type":"string","description":"` + aboutBackground + `"}
		},"required":["command"],"additionalProperties":false}`,
	}, func(ctx context.Context, args bashArgs, call tools.Call) (tools.Result, error) {
		var result tools.Result
		var err error
		if args.Background == "" {
			result, err = bash(ctx, env, args, call)
		} else {
			result, err = background(ctx, env, args, call.Jobs)
		}
		if err == nil && call.Jobs != nil {
			result.Text = call.Jobs.Gone() + result.Text
		}
		return result, err
	})
}

type bashArgs struct {
	Command, Cwd, Background string
	TimeoutMs                int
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
	data := tools.Data{"exitCode": ended.ExitCode, "timedOut": ended.TimedOut, "truncated": stdout.cut() || stderr.cut()}
	return shellResult(env, args.Command, strings.Join(sections, "\n")+refused, status, data), nil
}

func shellResult(env tools.Env, command, text, status string, data tools.Data) tools.Result {
	command = tools.Clean(env.Redactor.String(command))
	data["command"] = tools.Shorten(command, tools.MaxEventChars)
	return tools.Result{
		Text: text, Kind: tools.KindShell, DataJSON: tools.ToJSON(data),
		Summary: fmt.Sprintf("%s (%s)", tools.Shorten(command, tools.MaxSummary/2), status),
	}
}

// run runs a model's command. refused is as from watchRefusals.
func run(ctx context.Context, env tools.Env, req shell.Request) (_ shell.Result, refused string, _ error) {
	if err := admit(ctx, env, &req); err != nil {
		return shell.Result{}, "", err
	}
	refusals := watchRefusals(env)
	ended, err := shell.Run(ctx, env.Cell, req)
	return ended, refusals(), err
}

// admit puts a model's command in its agent's sandbox, if it may run at all.
func admit(ctx context.Context, env tools.Env, req *shell.Request) error {
	req.Role, req.Group = sandbox.Agent, env.Group
	if env.MayRunCode == nil {
		return nil
	}
	return env.MayRunCode(ctx)
}

// watchRefusals returns what gives a line for each connection that the run's rules have kept from being made since.
func watchRefusals(env tools.Env) (end func() string) {
	refusals := env.Web.Network.WatchRefusals()
	return func() (lines string) {
		for _, refusal := range refusals() {
			lines += "\n[" + tools.Clean(env.Redactor.String(refusal)) + ".]"
		}
		return lines
	}
}
