package attempt

import (
	"context"
	"os"
	"slices"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/broker"
	"github.com/trestle-run/trestle/worker/internal/casefiles"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/egress"
)

// evaluation is nil unless the run is part of one.
func (a *attempt) evaluation() *runnerv1.Evaluation { return a.assignment.GetVariant().GetEvaluation() }

func (a *attempt) refusesWrites() bool {
	return a.evaluation() != nil && !a.evaluation().GetWritesAnywhere()
}

// refuseWrites holds the attempt's rules to reads if it must, and reports whether its cell then gets a network of its own.
func (a *attempt) refuseWrites() (isolated bool, err error) {
	if !a.refusesWrites() {
		return false, nil
	}
	box := a.Pool.Sandbox()
	if !box.Routes() {
		return false, fault.New(fault.Unsupported, "this worker's sandbox cannot see a run's connections, so it cannot refuse an evaluation's writes to the outside").
			WithHint("use a Linux worker that has bubblewrap; or, if the workflow may really write, add `--allow-writes all`")
	}
	if box.Kind() != sandbox.Bubblewrap {
		a.reporter.Emit(report.Notice("WRITES_UNSEEN", "Without bubblewrap, what this run sends by UDP or to port 53 is not refused."))
	}
	return box.Kind() == sandbox.Bubblewrap, a.rules.RefuseWrites(a.evaluation().GetWritableHosts())
}

// inspect returns what serves the connections of a cell. secrets is what would if the run could write, and may be nil.
func (a *attempt) inspect(way sandbox.Way, cell sandbox.Cell, secrets sandbox.Broker) sandbox.Broker {
	if !a.refusesWrites() {
		return secrets
	}
	// In a network of its own, a cell reaches its servers without the worker.
	onHost := a.Pool.Sandbox().Kind() != sandbox.Bubblewrap
	own := func(host string, port uint16) bool {
		return onHost && egress.IsLoopback(host) && slices.Contains(cell.Ports(), port)
	}
	return a.broker.ReadsOnly(broker.Reading{Rules: a.rules, Way: way, Own: own, Secrets: secrets})
}

// inspectSandbox is inspect for the cell of a declarative sandbox(), which has no secrets.
func (a *attempt) inspectSandbox(way sandbox.Way, cell sandbox.Cell) sandbox.Broker {
	return a.inspect(way, cell, nil)
}

// missingInEvaluation says why an evaluation's run has no value for a secret.
func (e *environment) missingInEvaluation(name string) error {
	if !e.evaluation.GetCredentials() {
		return fault.New(fault.SecretMissing, "the run needs the secret %s, and an evaluation has no secrets unless it names an environment", name).
			WithHint("set a value for tests with `trestle secrets set %s --environment NAME`, and add `--environment NAME` to `trestle eval`", name)
	}
	return fault.New(fault.SecretMissing, "the secret %s has no value in the evaluation's environment, which gets none from any other", name).
		WithHint("set it with `trestle secrets set %s%s`", name, e.flag())
}

// publishCaseFiles lets a case's checks read the workspace, once the run has no more to do in it.
func (a *attempt) publishCaseFiles(ctx context.Context, outcome *runnerv1.Outcome) {
	goesOn := outcome.GetCrash() != nil || outcome.GetReleased() != nil || outcome.GetParked() != nil
	if !a.evaluation().GetPublishesFiles() || a.workspace == nil || a.playback != nil || goesOn {
		return
	}
	_ = a.process.Kill() // A write may still be under way. Close reports a failure.
	root, err := os.OpenRoot(a.process.Dirs.Workspace)
	if err == nil {
		defer root.Close()
		err = casefiles.Publish(ctx, root, a.publisher())
	}
	if err != nil {
		a.reporter.Emit(report.Notice("FILES_NOT_KEPT", "The case's checks cannot read the run's files: %s", fault.From(err)))
	}
}
