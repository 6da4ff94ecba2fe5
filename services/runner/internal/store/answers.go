package store

import (
	"context"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// GateOutcome reads what became of one of a run's gates.
func (s *Store) GateOutcome(ctx context.Context, org, runID, gateID string, now time.Time) (*runnerv1.GetAnswerResponse, error) {
	var gate Gate
	var answeredBy string
	err := s.db.Row(ctx, `SELECT answer, answered_by, closed_at, expires_at FROM runner_gates WHERE org_id = $1 AND run_id = $2 AND id = $3`,
		org, runID, gateID)(&gate.Answer, &answeredBy, &gate.ClosedAt, &gate.ExpiresAt)
	if err != nil {
		return nil, database.OrMissing(err, fault.New(fault.NotFound, "run %s has no question %s", runID, gateID).
			WithHint("its human_input_requested events give the IDs of its questions"))
	}
	if gate.Answer == "" {
		return &runnerv1.GetAnswerResponse{TimedOut: gate.Expired(now)}, nil
	}
	return &runnerv1.GetAnswerResponse{AnswerJson: gate.Answer, AnsweredBy: answeredBy, AnswerTime: database.Timestamp(gate.ClosedAt)}, nil
}
