package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/workflow/evaluation"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// ofEvaluation repeats its index's condition, so that the index is used.
const ofEvaluation = ` FROM runner_runs WHERE evaluation_id = $1 AND evaluation_id <> '' AND org_id = $2`

// EvaluationSpent sums up the cost, the tokens and the unpriced calls of an evaluation's runs.
func (s *Store) EvaluationSpent(ctx context.Context, org, id string) (*apiv1.Usage, error) {
	u := &apiv1.Usage{}
	err := s.db.Row(ctx, `SELECT coalesce(sum(cost_usd), 0), CAST(coalesce(sum(input_tokens), 0) AS BIGINT),
		CAST(coalesce(sum(output_tokens), 0) AS BIGINT), CAST(coalesce(sum(unpriced_calls), 0) AS BIGINT)`+ofEvaluation,
		id, org)(&u.CostUsd, &u.InputTokens, &u.OutputTokens, &u.UnpricedCalls)
	return u, err
}

// EvaluationRuns lists those of an evaluation's runs that have not ended, and have not been told to.
func (s *Store) EvaluationRuns(ctx context.Context, org, id string) ([]Ref, error) {
	return database.List(ctx, s.db.Querier, scanRef, `SELECT org_id, id`+ofEvaluation+stillRunning, id, org)
}

// AskCase is AskGate for an evaluation's run, whose case answers in the same step. So questions that come
// at once take their answers in the order in which they are opened. check is given the answer, which
// is nil if none fits, and returns what the program gets. If it fails, the gate is stored and stays open.
func (s *Store) AskCase(ctx context.Context, org string, attempt uint32, entry string, question *runnerv1.Gate, now time.Time,
	check func(*Gate, *runnerv1.CaseAnswer) (string, error),
) (g *Gate, err error) {
	var refusal error
	err = s.changeRun(ctx, org, question.GetRunId(), func(c *change, r *run.Run) error {
		if g, err = c.askGate(ctx, r, attempt, entry, question, now); err != nil {
			return err
		}
		open, err := scanGate(c.Row(ctx, gatesWithRuns+`g.run_id = $2 AND g.entry = $4 AND `+takesAnswer, org, r.ID, now.UnixMicro(), entry))
		if err != nil {
			return database.OrMissing(err, nil) // It has closed, or its run is being stopped.
		}
		used, err := database.List(ctx, c.Querier, database.Column[string], `SELECT DISTINCT answered_by_name FROM runner_gates WHERE run_id = $1`, r.ID)
		if err != nil {
			return err
		}
		var given *runnerv1.CaseAnswer
		answers := r.Variant.GetEvaluation().GetAnswers()
		index := evaluation.Answer(answers, open.GetKey(), open.GetPrompt(), func(i int) bool { return slices.Contains(used, caseAnswerName(i)) })
		if index >= 0 {
			given = answers[index]
		}
		if open.Answer, refusal = check(open, given); refusal != nil {
			return nil //nolint:nilerr // The question must be stored all the same, so that the log shows what had no answer.
		}
		g = open
		return c.closeGate(ctx, r, g, Answerer{ID: r.EvaluationID, Name: caseAnswerName(index)}, now)
	})
	return g, cmp.Or(err, refusal)
}

// caseAnswerName tells a reader of the run which answer a question got, and tells later questions that it is used.
func caseAnswerName(index int) string {
	return fmt.Sprintf("answer %d of the evaluation's case", index+1)
}

// AdoptVersion lets a version that was made for an evaluation count as any other, since someone has offered it to be run.
func (s *Store) AdoptVersion(ctx context.Context, w *Workflow, number uint32) error {
	const which = ` WHERE workflow_id = $1 AND number = $2`
	onlyEvaluated, err := database.Column[bool](s.db.Row(ctx, `SELECT only_evaluated FROM runner_versions`+which, w.ID, number))
	if err != nil || !onlyEvaluated {
		return err
	}
	_, err = s.db.WriteCount(ctx, `UPDATE runner_versions SET only_evaluated = FALSE`+which, w.ID, number)
	return err
}
