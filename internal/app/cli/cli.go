// Package cli is the trestle command. Results go to stdout; progress, notes and
// errors go to stderr. Whatever it does, it does through the public API.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/version"
)

// exitCode ends a command that has already said why.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit ", int(c)) }

const (
	exitFailed      exitCode = 1
	exitUsage       exitCode = 2
	exitInterrupted exitCode = 130
)

// Main runs the command line and returns the exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process.

	root, parsed := newRoot(), false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }
	cmd, err := root.ExecuteContextC(ctx)
	if code, said := errors.AsType[exitCode](err); said || err == nil {
		return int(code)
	}
	failure, code := fault.From(err), exitFailed
	switch {
	case !parsed:
		failure, code = fault.New(fault.Validation, "%v", err).WithHint("see `%s --help`", cmd.CommandPath()), exitUsage
	case ctx.Err() != nil && failure.Code == fault.Cancelled:
		return int(exitInterrupted)
	}
	show.Error(os.Stderr, "error", failure.Proto())
	if wantsJSON(cmd) {
		fmt.Printf("{\"error\":%s}\n", show.JSON(failure.Proto()))
	}
	return int(code)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use: "trestle", Short: "Run agent workflows", Version: version.String(), SilenceErrors: true, SilenceUsage: true,
		Long: "Trestle runs agent workflows. Start with `trestle init hello` and `trestle run hello`.\n\n" +
			"A command uses the server in TRESTLE_URL and TRESTLE_TOKEN, else the one from `trestle login`,\n" +
			"else a running `trestle dev`. With none of them it starts the services for itself.",
	}
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Workflows:", []*cobra.Command{
			initCommand(), checkCommand(), testCommand(), evalCommand(), buildCommand(), deployCommand(),
			promoteCommand(), rollbackReleaseCommand(), releasesCommand(), workflowsCommand(), typesCommand(), workspaceCommand(),
		}},
		{"Runs:", []*cobra.Command{
			runCommand(), chatCommand(), runsCommand(), cancelCommand(), inputsCommand(), respondCommand(), respondAllCommand(),
			usageCommand(), artifactsCommand(), sessionsCommand(),
		}},
		{"Triggers:", []*cobra.Command{schedulesCommand(), webhooksCommand(), notificationsCommand()}},
		{"Settings:", []*cobra.Command{secretsCommand(), variablesCommand(), environmentsCommand(), inferenceCommand(), policyCommand()}},
		{"Access:", accessCommands()},
		{"Servers:", []*cobra.Command{devCommand(), doctorCommand(), serveCommand(), workerCommand(), certsCommand(), orgsCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	for _, name := range []string{"models", "setup"} {
		root.AddCommand(&cobra.Command{Use: name, Hidden: true, DisableFlagParsing: true, RunE: func(*cobra.Command, []string) error {
			return fault.New(fault.Unsupported, "the command %q is UNSUPPORTED in this version", name).WithHint("`trestle --help` lists the others")
		}})
	}
	completeFlags(root)
	return root
}
