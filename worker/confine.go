package worker

import (
	"context"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/attempt"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// chooseSandbox returns the kind that config names, or the strongest that works. If it had to fall back to none, missing says why.
func chooseSandbox(ctx context.Context, config Config, wanted sandbox.Config, open func(context.Context, sandbox.Config) (sandbox.Sandbox, error)) (box sandbox.Sandbox, missing string, err error) {
	auto := config.Sandbox == sandboxAuto
	if wanted.Kind = config.Sandbox; auto {
		wanted.Kind = sandbox.Bubblewrap
	}
	box, err = open(ctx, wanted)
	if !fault.Is(err, fault.Unavailable) || ctx.Err() != nil {
		return box, "", err
	}
	why := fault.From(err)
	if auto {
		wanted.Kind = sandbox.Landlock
		if box, err = open(ctx, wanted); err == nil {
			config.Log.Info("runs are confined by Landlock, which is weaker than bubblewrap", "reason", why.Error())
		}
		if !fault.Is(err, fault.Unavailable) || ctx.Err() != nil {
			return box, "", err
		}
		why = fault.New(fault.Unavailable, "%s, and %s", why.Message, fault.From(err).Message).WithHint("%s", why.Hint)
	}
	if auto && config.Local {
		config.Log.Warn("running without a sandbox: programs can reach all that you can, and models run no command without your consent", "reason", why.Error())
		wanted.Kind = sandbox.None
		box, err = open(ctx, wanted)
		return box, why.Message, err
	}
	return nil, "", fault.New(fault.Unsupported, "there is no sandbox for runs: %s", why.Message).
		WithHint("%s; or pass --sandbox=none to let runs reach all that this worker can", why.Hint)
}

// confinementOf says what the sandbox cannot enforce. With none, it returns what keeps models' commands from running unasked.
func confinementOf(config Config, box sandbox.Sandbox, missing string) *attempt.Unconfined {
	if box.Kind() != sandbox.None {
		for _, gap := range box.NetworkGaps() {
			config.Log.Warn("this sandbox cannot enforce all of the network's rules: "+gap, "sandbox", box.Kind())
		}
	}
	if missing == "" || config.ConsentAtStart != nil && config.ConsentAtStart(missing) {
		return nil
	}
	return &attempt.Unconfined{Why: missing, CanAsk: config.Attended}
}
