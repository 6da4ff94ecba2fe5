package store

import (
	"context"
	"database/sql/driver"
	"strings"

	"google.golang.org/protobuf/proto"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

const originColumns = `id, org_id, workflow_id, slug, version, placement_id, pool, environment_id, environment,
	request_id, request_hash, trigger_json, actor_json, traceparent, scripted, created_at, workspace_key, evaluation_id,
	lane, parent_id, root_id, awaited, depth, retry_of, shelf, session_id, rate_lane, debounce_lane, priority, automatic, variant,
	discards`

// originFields points at the fields of originColumns, to read or to write them.
func originFields(r *run.Run) []any {
	return []any{
		&r.ID, &r.OrgID, &r.WorkflowID, &r.Slug, &r.Version, &r.PlacementID, &r.Pool, &r.EnvironmentID, &r.Environment,
		&r.RequestID, &r.RequestHash, &r.TriggerJSON, &r.ActorJSON, &r.Traceparent, &r.Scripted, &r.CreatedAt, &r.WorkspaceKey, &r.EvaluationID,
		&r.Lane, &r.ParentID, &r.RootID, &r.Awaited, &r.Depth, &r.RetryOf, &r.SharedShelf, &r.SessionID,
		&r.RateLane, &r.DebounceLane, &r.Priority, &r.Automatic, messageAt(&r.Variant),
		&r.Discards,
	}
}

const stateColumns = `status, error, attempt, crashes, worker_id, worker_token_id, lease_until, attempt_events, last_cursor, event_bytes,
	input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost_usd, model_calls, unpriced_calls,
	compute_micros, queued_at, claimed_at, started_at, ended_at, blocked, children,
	journal_length, journal_bytes, journal_grew, idle_crashes, wake_at,
	pinned, start_snapshot, saved_snapshot, transcript_bytes, troubles, tags, hold, deadline, retries, parked_program,
	recording, recording_stored, inbox`

func stateFields(r *run.Run) []any {
	u := r.Usage
	return []any{
		(*int32)(&r.Status), messageAt(&r.Error), &r.Attempt, &r.Crashes, &r.Holder.ID, &r.Holder.TokenID, &r.LeaseUntil,
		&r.AttemptEvents, &r.Cursor, &r.EventBytes,
		&u.InputTokens, &u.OutputTokens, &u.CacheReadTokens, &u.CacheWriteTokens, &u.CostUsd, &u.ModelCalls, &u.UnpricedCalls,
		&r.ComputeMicros, &r.QueuedAt, &r.ClaimedAt, &r.StartedAt, &r.EndedAt, &r.Blocked, &r.Children,
		&r.Journal.Length, &r.Journal.Bytes, &r.Journal.Grew, &r.Journal.IdleCrashes, &r.WakeAt,
		&r.Pin.Set, &r.Pin.Start, &r.Pin.Saved, &r.Transcripts.Bytes, troublesColumn{r.Troubles},
		tagsColumn{&r.Tags.Values}, (*int32)(&r.Hold), &r.Deadline, &r.Retries, &r.ParkedProgram,
		(*int32)(&r.Recording.State), &r.Recording.Stored, messageAt(&r.Inbox),
	}
}

const selectRun = `SELECT ` + originColumns + `, ` + stateColumns + ` FROM runner_runs `

var (
	stateCount = strings.Count(stateColumns, ",") + 1
	insertRun  = `INSERT INTO runner_runs (` + originColumns + `, ` + stateColumns + `) VALUES (` +
		marks(1, strings.Count(originColumns, ",")+1+stateCount) + `) ON CONFLICT DO NOTHING`
	updateRun = `UPDATE runner_runs SET (` + stateColumns + `) = (` + marks(2, stateCount) + `) WHERE id = $1`
)

func scanRun(scan database.Scan) (*run.Run, error) {
	r := &run.Run{Usage: &apiv1.Usage{}, Troubles: &runnerv1.Troubles{}}
	return r, scan(append(originFields(r), stateFields(r)...)...)
}

// save writes a locked run back.
func save(ctx context.Context, tx database.Querier, r *run.Run) error {
	if err := tx.Exec(ctx, updateRun, append([]any{r.ID}, stateFields(r)...)...); err != nil {
		return err
	}
	if err := putPayload(ctx, tx, r, Output, r.NewOutput); err != nil {
		return err
	}
	if err := index(ctx, tx, r); err != nil {
		return err
	}
	if err := putJournal(ctx, tx, r); err != nil {
		return err
	}
	if err := putTranscripts(ctx, tx, r); err != nil {
		return err
	}
	if err := putListeners(ctx, tx, r); err != nil {
		return err
	}
	if r.SessionID != "" && r.Ended() {
		if err := endTurn(ctx, tx, r); err != nil {
			return err
		}
	}
	return putEvents(ctx, tx, r)
}

// pointer is a pointer to a protobuf message M.
type pointer[M any] interface {
	*M
	proto.Message
}

// messageColumn stores a message as protobuf bytes, or nil as NULL.
type messageColumn[M any, P pointer[M]] struct{ field *P }

func messageAt[M any, P pointer[M]](field *P) messageColumn[M, P] { return messageColumn[M, P]{field} }

func (c messageColumn[M, P]) Value() (driver.Value, error) {
	if *c.field == nil {
		return nil, nil
	}
	return proto.Marshal(*c.field)
}

func (c messageColumn[M, P]) Scan(src any) error {
	raw, ok := src.([]byte)
	if !ok {
		return nil
	}
	*c.field = new(M)
	return proto.Unmarshal(raw, *c.field)
}

// troublesColumn stores a run's troubles as protobuf bytes, or NULL for none.
type troublesColumn struct{ troubles *runnerv1.Troubles }

func (c troublesColumn) Value() (driver.Value, error) {
	if proto.Size(c.troubles) == 0 {
		return nil, nil
	}
	return proto.Marshal(c.troubles)
}

func (c troublesColumn) Scan(src any) error {
	raw, _ := src.([]byte) // NULL has none.
	return proto.Unmarshal(raw, c.troubles)
}

// StatusName is a status as people write it, such as "queued".
func StatusName(status runnerv1.RunStatus) string {
	return strings.ToLower(strings.TrimPrefix(status.String(), "RUN_STATUS_"))
}
