package store

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// maxStepBytes bounds the steps of one agent that are read. It is enough for 100,000 model calls.
const maxStepBytes = 16 << 20

func putTranscripts(ctx context.Context, tx database.Querier, r *run.Run) error {
	if err := putParts(ctx, tx, r); err != nil {
		return err
	}
	for steps := range slices.Chunk(r.Transcripts.NewSteps, eventsPerInsert) {
		var rows []string
		args := []any{r.OrgID, r.ID, r.Attempt}
		for _, step := range steps {
			body, err := proto.Marshal(step)
			if err != nil {
				return err
			}
			var opening any
			if step.GetOpening() != nil {
				if opening, err = proto.Marshal(step.GetOpening()); err != nil {
					return err
				}
			}
			calls := 0
			if step.GetReply() != nil || step.GetAside() != nil {
				calls = 1
			}
			rows = append(rows, `($1, $2, $3, `+marks(len(args)+1, 5)+`)`)
			args = append(args, step.GetAgent(), step.GetNumber(), calls, opening, append([]byte{}, body...))
		}
		const insert = `INSERT INTO runner_transcript_steps (org_id, run_id, attempt, agent, number, calls, opening, body) VALUES `
		if err := tx.Exec(ctx, insert+strings.Join(rows, ", ")+` ON CONFLICT DO NOTHING`, args...); err != nil {
			return err
		}
	}
	return nil
}

func putParts(ctx context.Context, tx database.Querier, r *run.Run) error {
	for parts := range slices.Chunk(r.Transcripts.NewParts, eventsPerInsert) {
		var rows []string
		args, seen := []any{r.OrgID, r.ID, r.TranscriptScope()}, map[string]bool{}
		for _, part := range parts {
			if seen[string(part.GetDigest())] { // PostgreSQL refuses a statement that meets a row twice.
				continue
			}
			seen[string(part.GetDigest())] = true
			rows = append(rows, `($1, $2, $3, `+marks(len(args)+1, 2)+`)`)
			args = append(args, part.GetDigest(), append([]byte{}, part.GetBody()...))
		}
		err := tx.Exec(ctx, `INSERT INTO runner_transcript_parts (org_id, run_id, scope, digest, body) VALUES `+strings.Join(rows, ", ")+`
			ON CONFLICT (scope, digest) DO UPDATE SET run_id = excluded.run_id WHERE runner_transcript_parts.run_id <> excluded.run_id`, args...)
		if err != nil {
			return err
		}
	}
	return nil
}

// inheritTranscripts gives a retry a copy of the failed run's, with steps that sort before its own.
func inheritTranscripts(ctx context.Context, tx database.Querier, r, failed *run.Run) error {
	err := tx.Exec(ctx, `INSERT INTO runner_transcript_steps (org_id, run_id, agent, attempt, number, calls, opening, body)
		SELECT org_id, CAST($1 AS TEXT), agent, attempt - $3, number, calls, opening, body FROM runner_transcript_steps WHERE run_id = $2`,
		r.ID, failed.ID, failed.Attempt)
	if err != nil {
		return err
	}
	return tx.Exec(ctx, `INSERT INTO runner_transcript_parts (org_id, run_id, scope, digest, body)
		SELECT org_id, CAST($1 AS TEXT), CAST($1 AS TEXT), digest, body FROM runner_transcript_parts WHERE run_id = $2`, r.ID, failed.ID)
}

func deleteTranscripts(ctx context.Context, tx database.Querier, runID string) error {
	if err := tx.Exec(ctx, `DELETE FROM runner_transcript_steps WHERE run_id = $1`, runID); err != nil {
		return err
	}
	return tx.Exec(ctx, `DELETE FROM runner_transcript_parts WHERE run_id = $1`, runID)
}

// EventsExpired reports whether retention has deleted the run's agent events, and its transcripts with them.
func (s *Store) EventsExpired(ctx context.Context, r *run.Run) (bool, error) {
	return database.Column[bool](s.db.Row(ctx, `SELECT events_expired FROM runner_runs WHERE id = $1`, r.ID))
}

// LastAgent returns the highest number of an agent that has a transcript, or 0.
func (s *Store) LastAgent(ctx context.Context, r *run.Run) (uint32, error) {
	if r.Attempt == 1 && r.RetryOf == "" {
		return 0, nil
	}
	return database.Column[uint32](s.db.Row(ctx, `SELECT coalesce(max(agent), 0) FROM runner_transcript_steps WHERE run_id = $1`, r.ID))
}

// Transcripts lists the agents whose numbers are above after.
func (s *Store) Transcripts(ctx context.Context, r *run.Run, after, limit int) ([]*runnerv1.Transcript, error) {
	return database.List(ctx, s.db.Querier, func(scan database.Scan) (*runnerv1.Transcript, error) {
		var agent, calls int64
		var body []byte
		if err := scan(&agent, &calls, &body); err != nil {
			return nil, err
		}
		opening := new(runnerv1.TranscriptOpening)
		err := proto.Unmarshal(body, opening)
		return &runnerv1.Transcript{
			AgentId: fmt.Sprintf("agent-%d", agent), AgentName: opening.GetName(), ParentAgentId: opening.GetParentAgentId(),
			Path: opening.GetPath(), ModelCalls: uint32(calls),
		}, err
	}, `SELECT agent, calls, (SELECT opening FROM runner_transcript_steps o WHERE o.run_id = $1 AND o.agent = page.agent
			AND opening IS NOT NULL ORDER BY attempt DESC, number DESC LIMIT 1)
		FROM (SELECT agent, sum(calls) AS calls FROM runner_transcript_steps WHERE run_id = $1 AND agent > $2
			GROUP BY agent ORDER BY agent LIMIT $3) page ORDER BY agent`, r.ID, after, limit)
}

// TranscriptSteps passes an agent's steps to each, in order, until it returns false.
func (s *Store) TranscriptSteps(ctx context.Context, r *run.Run, agent int, each func(*runnerv1.TranscriptStep) bool) error {
	const from = ` FROM runner_transcript_steps WHERE run_id = $1 AND agent = $2`
	size, err := database.Column[int64](s.db.Row(ctx, `SELECT CAST(coalesce(sum(length(body)), 0) AS BIGINT)`+from, r.ID, agent))
	switch {
	case err != nil:
		return err
	case size == 0:
		return fault.New(fault.NotFound, "run %s has no transcript of agent-%d", r.ID, agent).
			WithHint("`trestle runs %s --transcript` shows those that it has", r.ID)
	case size > maxStepBytes:
		return fault.New(fault.LimitExceeded, "the conversation of agent-%d has too many steps to be read: their list is over 16 MiB", agent).
			WithHint("`trestle runs %s --verbose` shows its events", r.ID)
	}
	if err := rpc.ReserveAnswer(ctx, r.OrgID, size); err != nil {
		return err
	}
	_, err = database.List(ctx, s.db.Querier, func(scan database.Scan) (none struct{}, err error) {
		body, err := database.Column[[]byte](scan)
		if err != nil {
			return none, err
		}
		step := new(runnerv1.TranscriptStep)
		if err := proto.Unmarshal(body, step); err != nil {
			return none, err
		}
		if !each(step) {
			return none, database.ErrEnough
		}
		return none, nil
	}, `SELECT body`+from+` ORDER BY attempt, number`, r.ID, agent)
	return err
}

// TranscriptPartSizes returns the sizes of parts, by digest.
func (s *Store) TranscriptPartSizes(ctx context.Context, r *run.Run, digests [][]byte) (map[string]int64, error) {
	return readParts[int64](ctx, s, r, `length(body)`, digests)
}

// TranscriptParts returns the bodies of parts, by digest. Its caller takes room for them first.
func (s *Store) TranscriptParts(ctx context.Context, r *run.Run, digests [][]byte) (map[string][]byte, error) {
	return readParts[[]byte](ctx, s, r, `body`, digests)
}

func readParts[T any](ctx context.Context, s *Store, r *run.Run, column string, digests [][]byte) (map[string]T, error) {
	found := map[string]T{}
	for chunk := range slices.Chunk(digests, eventsPerInsert) {
		args := []any{r.TranscriptScope()}
		for _, digest := range chunk {
			args = append(args, digest)
		}
		_, err := database.List(ctx, s.db.Querier, func(scan database.Scan) (none struct{}, err error) {
			var digest []byte
			var value T
			err = scan(&digest, &value)
			found[string(digest)] = value
			return none, err
		}, `SELECT digest, `+column+` FROM runner_transcript_parts WHERE scope = $1 AND digest IN (`+marks(2, len(chunk))+`)`, args...)
		if err != nil {
			return nil, err
		}
	}
	for _, digest := range digests {
		if _, ok := found[string(digest)]; !ok {
			return nil, fault.New(fault.NotFound, "a part of this transcript has been deleted, as its retention ended").
				WithHint("the server's --event-retention says how long transcripts are kept")
		}
	}
	return found, nil
}
