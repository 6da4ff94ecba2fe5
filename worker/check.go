package worker

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/workdir"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// CheckNode returns the path of the Node.js that a worker would use.
func CheckNode(ctx context.Context, config Config) (string, error) {
	installed, err := node.Find(ctx, config.Node)
	return installed.Path, err
}

// Confinement is the sandbox that a worker would use.
type Confinement struct {
	Kind string
	// Weakness is nil for the strongest kind. Otherwise it says how to get that.
	Weakness *fault.Error
}

// CheckSandbox tries the sandboxes as New does.
func CheckSandbox(ctx context.Context, config Config) (Confinement, error) {
	config.Log = slog.New(slog.DiscardHandler)
	config, err := config.settled()
	if err != nil {
		return Confinement{}, err
	}
	dir, err := workdir.Open(config.WorkDir)
	if err != nil {
		return Confinement{}, err
	}
	defer dir.Close()
	var refused error
	box, _, err := chooseSandbox(ctx, config, sandbox.Config{ReadOnly: config.Expose, Hide: append(slices.Clone(config.Hide), filepath.Dir(dir.Path))},
		func(ctx context.Context, wanted sandbox.Config) (sandbox.Sandbox, error) {
			box, err := sandbox.New(ctx, wanted)
			if refused == nil {
				refused = err
			}
			return box, err
		})
	if err != nil {
		return Confinement{}, err
	}
	why := fault.New(fault.Validation, "--sandbox asks for that").WithHint("leave --sandbox and TRESTLE_SANDBOX unset")
	if refused != nil {
		why = fault.From(refused)
	}
	found := Confinement{Kind: box.Kind()}
	switch found.Kind {
	case sandbox.Landlock:
		found.Weakness = fault.New(why.Code, "Landlock, which is weaker than bubblewrap: %s", why.Message).WithHint("%s", why.Hint)
	case sandbox.None:
		found.Weakness = fault.New(why.Code, "none, so runs can reach all that you can: %s", why.Message).WithHint("%s", why.Hint)
	}
	return found, nil
}
