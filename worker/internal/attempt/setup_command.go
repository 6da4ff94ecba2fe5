package attempt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/broker"
	"github.com/trestle-run/trestle/worker/internal/live"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/shell"
	"github.com/trestle-run/trestle/worker/internal/setup"
)

const (
	setupTimeout = time.Hour
	// setupLogBytes is how much of a failed command's output is in its error.
	setupLogBytes = 3000
)

// makeSetup runs a recipe's command with dir as its $SETUP_DIR, in a cell that has nothing else of the run's.
func (a *attempt) makeSetup(ctx context.Context, d *descriptor.Descriptor, recipe setup.Recipe, env *environment, dir string) (setup.Made, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// Its result serves every kind of run, so it is made in the same way for a replay or an evaluation.
	assignment := proto.CloneOf(a.assignment)
	assignment.Variant = nil
	maker := &attempt{
		Executor: a.Executor, assignment: assignment, mask: a.mask, reporter: a.reporter, env: env, kill: stop,
		mounts: []sandbox.Mount{{Name: recipe.Name, Path: dir, Writable: true}},
	}
	maker.audit.Mask, maker.audit.Send = a.audit.Mask, a.audit.Send
	defer maker.cleanUp(ctx)
	made := setup.Made{Secrets: redact.New(), Inside: maker.setupDir(recipe.Name)}
	for name, value := range env.secrets {
		made.Secrets.Add(name, value)
	}
	variables := map[string]string{}
	if runtime.GOOS == "linux" { // pip and npm have lists of their own, which lack a company's authority.
		variables = broker.SystemTrust()
	}
	maps.Copy(variables, a.SetupEnv)
	maps.Copy(variables, env.all)
	env.all, env.safe, env.public = variables, map[string]string{}, map[string]string{}
	if err := maker.takeProcess(ctx, &descriptor.Descriptor{Egress: recipe.Egress}, env); err != nil {
		return made, err
	}
	defer maker.network.Close()
	maker.showSetup(made.Inside)
	inside := maker.process.Cell.Inside()
	made.Gone = []string{inside.Workspace, inside.Temp}
	err := a.readPackage(ctx, func(from string, _ []string) error { return recipe.CopyInputs(from, maker.process.Dirs.Workspace) })
	if err != nil {
		return made, err
	}
	memory, disk := d.Resources.Bytes()
	maker.cells.add(maker.process.Cell)
	maker.account = maker.watch(ctx, memory)
	maker.account.LimitDisk(a.Resources.diskOf(disk, 0, dir), 0)
	if err := maker.runSetupCommand(ctx, recipe); err != nil {
		return made, err
	}
	// The result is read next, so nothing may be left that could change it.
	return made, errors.Join(maker.process.Kill(), maker.audit.Flush())
}

func (a *attempt) runSetupCommand(ctx context.Context, recipe setup.Recipe) error {
	output := (&live.Log{Redactor: a.mask.Redactor, Emit: a.reporter.Emit}).Command(recipe.Name)
	defer output.Close()
	end := &outputEnd{masker: a.mask.Stream()}
	result, err := shell.Run(ctx, a.process.Cell, shell.Request{
		// As in a CI job, a command that fails ends the script. One stream keeps the log in order.
		Script: "set -eo pipefail; exec 2>&1; " + recipe.Run,
		Role:   sandbox.Shell, Env: node.Environ(a.process.Env, a.env.all), Timeout: setupTimeout, Stdout: io.MultiWriter(output.Stdout(), end),
	})
	why := fmt.Sprint("its command exited with the code ", result.ExitCode)
	switch stopped := context.Cause(ctx); {
	case fault.Is(stopped, fault.OutOfMemory):
		why = fault.From(stopped).Message + "; raise resources.memory in the descriptor"
	case fault.Is(stopped, fault.OutOfDisk):
		why = fault.From(stopped).Message + "; raise resources.disk in the descriptor"
	case fault.Is(stopped, fault.LimitExceeded):
		why = fault.From(stopped).Message
	case stopped != nil:
		return stopped
	case err != nil || result.ExitCode == 0:
		return err
	case result.TimedOut:
		why = "its command was stopped after an hour, which is the limit"
	}
	if text := end.take(); text != "" {
		why += ". Its output ended with:\n" + text
	}
	return fault.New(fault.SetupFailed, "%s", why)
}

// outputEnd keeps the end of a command's output. It masks first, since a cut could split a secret.
type outputEnd struct {
	masker *redact.Stream
	tail   live.Tail
}

func (e *outputEnd) Write(data []byte) (int, error) {
	e.tail.Add(e.masker.Write(string(data)), setupLogBytes)
	return len(data), nil
}

func (e *outputEnd) take() string {
	e.tail.Add(e.masker.Flush(), setupLogBytes)
	text, _ := e.tail.Take(setupLogBytes)
	return strings.TrimSpace(text)
}
