package store

import (
	"context"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// Session is a conversation, less its state. At most one of its turns is open,
// and what a turn leaves commits with its end.
type Session struct {
	ID, OrgID, WorkflowID, Slug string
	Version, Turns              uint32
	EnvironmentID, Environment  string
	CreatedAt                   int64
	LastRunID                   string
	// These are its details, which only DescribeSession reads.
	InfoJSON string
	MCP      *runnerv1.McpSnapshot
}

// WorkspaceKey is that of the session's own workspace.
func (n *Session) WorkspaceKey() string { return "session-" + n.ID }

const sessionColumns = `id, org_id, workflow_id, slug, version, turns, environment_id, environment, created_at, last_run_id`

func (n *Session) fields() []any {
	return []any{&n.ID, &n.OrgID, &n.WorkflowID, &n.Slug, &n.Version, &n.Turns, &n.EnvironmentID, &n.Environment, &n.CreatedAt, &n.LastRunID}
}

func noSession(id string) error { return fault.New(fault.NotFound, "there is no session %s", id) }

// CreateSession stores a new one.
func (s *Store) CreateSession(ctx context.Context, n *Session) error {
	return s.db.Write(ctx, `INSERT INTO runner_sessions (`+sessionColumns+`, info, busy) VALUES (`+marks(1, 11)+`, FALSE)`, append(n.fields(), n.InfoJSON)...)
}

// Session reads one, without its details.
func (s *Store) Session(ctx context.Context, org, id string) (*Session, error) {
	n := new(Session)
	err := s.db.Row(ctx, `SELECT `+sessionColumns+` FROM runner_sessions WHERE id = $1 AND org_id = $2`, id, org)(n.fields()...)
	if err != nil {
		return nil, database.OrMissing(err, noSession(id))
	}
	return n, nil
}

// detailBytes is the size of what readDetails loads.
const detailBytes = `length(info) + coalesce(length(mcp), 0)`

func (s *Store) readDetails(ctx context.Context, n *Session) error {
	var mcp []byte
	if err := s.db.Row(ctx, `SELECT info, mcp FROM runner_sessions WHERE id = $1`, n.ID)(&n.InfoJSON, &mcp); err != nil {
		return database.OrMissing(err, noSession(n.ID))
	}
	n.MCP = new(runnerv1.McpSnapshot)
	return proto.Unmarshal(mcp, n.MCP)
}

// DescribeSession reads n's details, and returns the first page of its open gates.
// If they are large, it first waits for room in the call being served.
func (s *Store) DescribeSession(ctx context.Context, n *Session, now time.Time) (pending []*runnerv1.Gate, err error) {
	if n.LastRunID != "" { // Only a turn makes either large.
		size, err := database.Column[int64](s.db.Row(ctx, `SELECT `+detailBytes+` FROM runner_sessions WHERE id = $1`, n.ID))
		if err != nil {
			return nil, database.OrMissing(err, noSession(n.ID))
		}
		if pending, _, err = s.openGates(ctx, n.OrgID, n.LastRunID, "", now, size); err != nil {
			return nil, err
		}
	}
	return pending, s.readDetails(ctx, n)
}

// Sessions lists an org's or a workflow's with an ID below before, newest first.
func (s *Store) Sessions(ctx context.Context, org, workflowID, before string, limit int) ([]*Session, error) {
	query, args := `SELECT `+sessionColumns+` FROM runner_sessions WHERE org_id = $1 AND id < $2`, []any{org, before, limit}
	if workflowID != "" {
		query, args = query+` AND workflow_id = $4`, append(args, workflowID)
	}
	return database.List(ctx, s.db.Querier, func(scan database.Scan) (*Session, error) {
		n := new(Session)
		return n, scan(n.fields()...)
	}, query+` ORDER BY id DESC LIMIT $3`, args...)
}

// AttemptInputs reads a run's payloads, and what it takes from its session if it has one.
// If they are large together, it first waits for room in the call being served.
func (s *Store) AttemptInputs(ctx context.Context, r *run.Run) (Payloads, *runnerv1.Turn, error) {
	if r.SessionID == "" {
		p, err := s.Payloads(ctx, r)
		return p, nil, err
	}
	size, err := database.Column[int64](s.db.Row(ctx, `SELECT `+detailBytes+` + coalesce(length(memory), 0) +
		(SELECT coalesce(sum(length(body)), 0) FROM runner_payloads WHERE run_id = $2) FROM runner_sessions WHERE id = $1`, r.SessionID, r.ID))
	if err != nil {
		return Payloads{}, nil, database.OrMissing(err, noSession(r.SessionID))
	}
	if err := rpc.ReserveAnswer(ctx, r.OrgID, size); err != nil {
		return Payloads{}, nil, err
	}
	p, _, err := s.payloadsUpTo(ctx, r, nil, math.MaxInt32)
	if err != nil {
		return Payloads{}, nil, err
	}
	turn, err := s.turn(ctx, r)
	return p, turn, err
}

func (s *Store) turn(ctx context.Context, r *run.Run) (*runnerv1.Turn, error) {
	n := &Session{ID: r.SessionID}
	if err := s.readDetails(ctx, n); err != nil {
		return nil, err
	}
	turn := &runnerv1.Turn{SessionId: n.ID, InfoJson: n.InfoJSON, Mcp: n.MCP, State: new(runnerv1.SessionState), OwnWorkspace: r.WorkspaceKey == n.WorkspaceKey()}
	state, err := database.Column[[]byte](s.db.Row(ctx, `SELECT memory FROM runner_sessions WHERE id = $1`, n.ID))
	if err != nil {
		return nil, err
	}
	return turn, proto.Unmarshal(state, turn.GetState())
}

// lockIdle locks a session that has no open turn.
func (c *change) lockIdle(ctx context.Context, id string) error {
	var busy bool
	var last string
	err := c.Row(ctx, `SELECT busy, last_run_id FROM runner_sessions WHERE id = $1`+c.s.db.ForUpdate(), id)(&busy, &last)
	if err == nil && busy {
		return fault.New(fault.Conflict, "the session has a turn open, run %s", last).WithHint("wait for it, answer its questions, or cancel it")
	}
	return database.OrMissing(err, noSession(id))
}

// CreateTurn is Create for a session's next run.
func (s *Store) CreateTurn(ctx context.Context, r *run.Run, p Payloads) error {
	return s.change(ctx, func(c *change) error {
		if err := c.lockIdle(ctx, r.SessionID); err != nil {
			return err
		}
		if err := c.Exec(ctx, `UPDATE runner_sessions SET busy = TRUE, turns = turns + 1, last_run_id = $1 WHERE id = $2`, r.ID, r.SessionID); err != nil {
			return err
		}
		return c.insert(ctx, r, p)
	})
}

// endTurn frees an ended run's session, and keeps its state only if it completed.
func endTurn(ctx context.Context, tx database.Querier, r *run.Run) (err error) {
	var mcp, state any
	if snapshot := r.Outcome.GetMcp(); snapshot != nil {
		if mcp, err = proto.Marshal(snapshot); err != nil {
			return err
		}
	}
	if left := r.Outcome.GetSessionState(); left != nil && r.Status == run.Completed {
		if state, err = proto.Marshal(left); err != nil {
			return err
		}
	}
	return tx.Exec(ctx, `UPDATE runner_sessions SET busy = FALSE, mcp = coalesce(mcp, $1), memory = coalesce($2, memory)
		WHERE id = $3 AND last_run_id = $4`, mcp, state, r.SessionID, r.ID)
}

// DeleteSession deletes one with its own workspace, whose saves are then released.
func (s *Store) DeleteSession(ctx context.Context, n *Session) error {
	return s.change(ctx, func(c *change) error {
		if err := c.lockIdle(ctx, n.ID); err != nil {
			return err
		}
		if err := c.Exec(ctx, `DELETE FROM runner_workspaces WHERE workflow_id = $1 AND workspace_key = $2`, n.WorkflowID, n.WorkspaceKey()); err != nil {
			return err
		}
		return c.Exec(ctx, `DELETE FROM runner_sessions WHERE id = $1`, n.ID)
	})
}
