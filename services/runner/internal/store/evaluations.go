package store

import (
	"context"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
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

// AnsweredWithKey counts the questions with a key that a run has had answered.
func (s *Store) AnsweredWithKey(ctx context.Context, runID, key string) (int, error) {
	return database.Column[int](s.db.Row(ctx, `SELECT count(*) FROM runner_gates WHERE run_id = $1 AND name = $2 AND answer <> ''`, runID, key))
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
