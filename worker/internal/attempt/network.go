package attempt

import (
	"context"
	"maps"
	"net/http"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/broker"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/egress"
)

// takeProcess gets a process whose sandbox holds the run to its egress policy, and brokers its secrets.
func (a *attempt) takeProcess(ctx context.Context, d *descriptor.Descriptor, env *environment) (err error) {
	policy, emit := d.Egress, a.reporter.Emit
	if a.playback != nil {
		policy, emit = descriptor.Egress{Level: "none"}, a.playback.onEgress
	}
	if a.rules, err = egress.New(policy, a.Guard, emit); err != nil {
		return err
	}
	isolated, err := a.refuseWrites()
	if err != nil {
		return err
	}
	needs := node.Needs{Env: env.all, Isolated: isolated || a.rules.Restricted(), Mounts: a.mounts, MountsID: a.mountsID, Inspected: a.debugged()}
	if len(env.brokered) > 0 || a.refusesWrites() {
		if err := a.startBroker(env); err != nil {
			return err
		}
		needs.Files = a.broker.Trust(env.all)
		env.drop(maps.Keys(needs.Files))
	}
	a.process, err = a.Pool.Take(ctx, needs)
	if fault.Is(err, fault.Unsupported) && a.playback != nil {
		return fault.New(fault.Unsupported, "a replay must have no network, and %s", fault.From(err).Message).WithHint("%s", fault.From(err).Hint)
	} else if fault.Is(err, fault.Unsupported) {
		why := fault.From(err)
		return fault.New(fault.Unsupported, "this worker cannot enforce the egress level %q: %s", d.Egress.Level, why.Message).
			WithHint("%s", why.Hint)
	} else if err != nil {
		return err
	}
	a.network = a.rules.Network(a.process.Cell)
	a.network.Trust(a.assignment.GetApiUrl(), a.GatewayRoots)
	var intercept sandbox.Broker
	if a.broker != nil {
		intercept = a.broker.Intercept(func(role sandbox.Role) http.RoundTripper {
			if role == sandbox.Agent {
				return a.network.ForModel()
			}
			return a.network.ForProgram()
		})
	}
	a.process.Cell.Route(a.rules, a.inspect(a.rules, a.process.Cell, intercept))
	return nil
}

func (a *attempt) startBroker(env *environment) (err error) {
	if len(env.brokered) > 0 && !a.Pool.Sandbox().Routes() {
		name := env.brokered[0].GetName()
		return fault.New(fault.Unsupported, "the secret %s is brokered, and this worker's sandbox cannot pass a run's connections to the broker", name).
			WithHint("run the workflow on a Linux worker that has bubblewrap, or remove the binding with `trestle secrets unbind %s`", name)
	}
	a.broker, err = broker.New(broker.Config{
		Secrets: env.brokered, Audit: &a.audit, Hold: func(bytes int) func() { return a.account.Hold(bytes) },
		Refused: func(host, method, reason string) { a.network.LogRefusal(host, method, reason) },
	})
	return err
}

// programTransport makes the requests to the MCP servers that the program names.
func (a *attempt) programTransport() http.RoundTripper {
	if a.broker == nil {
		return a.network.ForProgram()
	}
	return a.broker.Transport(sandbox.Party{Role: sandbox.Program}, egress.ForMCP(a.network.ForProgram()))
}
