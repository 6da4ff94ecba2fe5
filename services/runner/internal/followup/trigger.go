package followup

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/workflow/descriptor"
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
	workflow, err := w.Store.Workflow(ctx, source.OrgID, workflowID)
	if err != nil {
		return err
	}
	version, err := w.Store.Current(ctx, workflow, source.EnvironmentID)
	if err != nil || version == nil {
		return err
	}
	triggers := slices.DeleteFunc(slices.Clone(version.Descriptor.Triggers), func(t descriptor.Trigger) bool {
		return !t.FiresIn(source.Environment) || !slices.Contains(t.Workflows, source.Slug) || !slices.Contains(t.Endings(), source.Conclusion())
	})
	if len(triggers) == 0 {
		return nil
	}
	payloads, err := w.Store.Payloads(ctx, source, store.Output, store.Script)
	if err != nil {
		return err
	}
	e := event(source)
	e["tags"] = maps.Collect(maps.All(source.Tags.Values))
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
		Environment: store.EnvironmentOf(source), RequestID: launch.OwnID("workflow_run", source.ID, workflowID),
		Actor: launch.Object{
			"type": "event", "subscription_id": workflowID, "source_run_id": source.ID, "source_workflow_id": source.WorkflowID,
			"event_type": e["event"], "event_chain_depth": source.Depth + 1,
		},
	}
	r, whyNot := launch.Match(ctx, req, triggers, launch.Event{Input: descriptor.NewInput(req.Input)}, w.Now())
	if r == nil {
		w.Log.InfoContext(ctx, "a run's end does not trigger a workflow", "run", source.ID, "workflow", workflow.Slug, "reason", whyNot)
		return nil
	}
	return w.Store.Create(ctx, r, req.Payloads)
}
