package attempt

import (
	"context"
	"errors"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/workspace"
)

// saveWorkspace saves if the outcome ends or parks the run. After a crash or a release,
// the next attempt makes the same changes again.
func (a *attempt) saveWorkspace(ctx context.Context, outcome *runnerv1.Outcome) {
	if a.workspace == nil || a.playback != nil || !a.workspace.Persists() || outcome.GetCrash() != nil || outcome.GetReleased() != nil {
		return
	}
	_ = a.process.Kill() // A write may still be under way. Close reports a failure.
	ctx, span := a.mask.Span(ctx, "save_workspace", "")
	err := a.workspace.Finish(ctx)
	if span.End(err); err != nil {
		a.warn(ctx, "could not save a workspace", err)
	}
}

// behind reports whether the files may be older than those that an earlier attempt saved, as the program has not got that far.
func (a *attempt) behind() bool {
	return a.journal != nil && !a.assignment.GetDeclarative() && (a.journal.Behind() || a.doubts.Pending() != nil)
}

func (a *attempt) saveBeforeWait(ctx context.Context) {
	if !a.workspace.Persists() || a.playback != nil || a.behind() {
		return
	}
	if err := a.workspace.Save(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, workspace.ErrPutOff) {
		a.warn(ctx, "could not save a workspace before a wait", err)
	}
}
