package launch

import (
	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// inheritEvaluation holds a run that an evaluation's run has caused to the same rules.
func (req *Request) inheritEvaluation() {
	if req.Cause == nil || req.Cause.Variant.GetEvaluation() == nil {
		return
	}
	from := req.Cause.Variant
	evaluation := proto.CloneOf(from.GetEvaluation())
	evaluation.PublishesFiles = false
	req.Variant = ForEvaluation(evaluation, from.GetProvider(), from.GetModel())
}

// ForEvaluation returns the variant of an evaluation's run. The model may be empty.
func ForEvaluation(e *runnerv1.Evaluation, provider, model string) *runnerv1.Variant {
	return &runnerv1.Variant{DiscardWorkspace: true, Quiet: true, Provider: provider, Model: model, Evaluation: e}
}

// setEvaluationApart keeps an evaluation's run from holding up or cancelling any other,
// and gives it a workspace's scope of its own, in which nothing has been saved.
func setEvaluationApart(r *run.Run) {
	r.EvaluationID = r.Variant.GetEvaluation().GetId()
	if r.EvaluationID == "" {
		return
	}
	r.Lane, r.RateLane, r.DebounceLane = "", "", ""
	r.WorkspaceKey, r.HasWorkspace = OwnID("evaluation", r.ID), false
}
