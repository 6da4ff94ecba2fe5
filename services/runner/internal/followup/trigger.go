package followup

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// A larger output is left out, so that the event fits a run's input.
const maxEventOutput = 16 << 20

func (w *Worker) trigger(ctx context.Context, source *run.Run, workflowID string) error {
	if err := w.Room(source.OrgID); err != nil {
		return err
	}
	workflow, version, err := w.Store.Current(ctx, source.OrgID, workflowID)
	if err != nil {
		return err
	}
	payloads, err := w.Store.Payloads(ctx, source, store.Output, store.Script)
	if err != nil {
		return err
	}
	e := event(source)
	switch size := len(payloads.Output); {
	case size == 0:
		e["output"] = nil
	case size <= maxEventOutput:
		e["output"] = json.RawMessage(payloads.Output)
	}
	var input strings.Builder
	encoder := json.NewEncoder(&input)
	encoder.SetEscapeHTML(false) // Which could multiply its size.
	if err := encoder.Encode(e); err != nil {
		return err
	}
	req := launch.Request{ // A scripted run reaches no provider, through a trigger either.
		Workflow: workflow, Version: version, Payloads: store.Payloads{Input: strings.TrimSpace(input.String()), Script: payloads.Script}, Cause: source,
		EnvironmentID: source.EnvironmentID, Environment: source.Environment, RequestID: launch.OwnID("workflow_run", source.ID, workflowID),
		Actor: launch.Object{
			"type": "event", "subscription_id": workflowID, "source_run_id": source.ID, "source_workflow_id": source.WorkflowID,
			"event_type": e["event"], "event_chain_depth": source.Depth + 1,
		},
	}
	return w.Store.Create(ctx, launch.Triggered(ctx, req, w.Now()), req.Payloads)
}
