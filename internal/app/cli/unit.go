package cli

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/trestle-run/trestle/internal/app/cli/unittest"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func testCommand() *cobra.Command {
	var name string
	cmd := command("test [DIR]", "Run a package's unit tests, with no server, model or sandbox", func(cmd *cobra.Command, args []string) error {
		root, err := realPath(dirOf(args))
		if err != nil {
			return fault.New(fault.NotFound, "cannot open %s: %v", dirOf(args), err).WithHint("name a package's directory")
		}
		out, err := os.MkdirTemp("", "trestle-test-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(out)
		if out, err = realPath(out); err != nil { // Source maps lead from here to the package.
			return err
		}
		bundles, err := unittest.Build(root, out)
		if err != nil {
			return err
		}
		options := []string{"--enable-source-maps", "--test", "--test-reporter=spec"}
		if name != "" {
			options = append(options, "--test-name-pattern="+name)
		}
		node := exec.CommandContext(cmd.Context(), cmp.Or(os.Getenv("TRESTLE_NODE"), "node"), append(options, bundles...)...)
		node.Dir, node.Stdout, node.Stderr, node.WaitDelay = root, os.Stdout, os.Stderr, 5*time.Second
		node.Cancel = func() error { return node.Process.Signal(syscall.SIGTERM) } // So that it ends its children.
		switch err := node.Run(); {
		case err == nil || cmd.Context().Err() != nil:
			return cmd.Context().Err()
		case errors.As(err, new(*exec.ExitError)):
			return exitFailed
		default:
			return fault.New(fault.Unsupported, "tests need Node.js: %v", err).WithHint("install Node.js 20 or later, or name one with TRESTLE_NODE")
		}
	})
	cmd.Flags().StringVar(&name, "name", "", "run only the tests whose names match this `REGEXP`")
	return cmd
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}
