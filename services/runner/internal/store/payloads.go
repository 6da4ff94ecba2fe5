package store

import (
	"context"
	"database/sql"
	"math"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// Payloads are a run's large values. Each may be empty.
type Payloads struct {
	Input, Script, Output string
	// RequestBody is that of the webhook delivery which started the run, unless
	// it is the same as Input.
	RequestBody string
	// CaseFiles is an encoded runnerv1.CaseFiles.
	CaseFiles string
}

// The kinds of payload.
const (
	Input       = "input"
	Script      = "script"
	Output      = "output"
	RequestBody = "request_body"
	CaseFiles   = "case_files"
)

func putPayload(ctx context.Context, tx database.Querier, r *run.Run, kind, body string) error {
	if body == "" {
		return nil
	}
	return tx.Exec(ctx, `INSERT INTO runner_payloads (org_id, run_id, kind, body) VALUES ($1, $2, $3, $4)`, r.OrgID, r.ID, kind, []byte(body))
}

// Payloads reads some kinds of a run's large values, or all if none is named.
// Small ones take one query. Large ones first wait for room in the call being served.
func (s *Store) Payloads(ctx context.Context, r *run.Run, kinds ...string) (Payloads, error) {
	p, size, err := s.payloadsUpTo(ctx, r, kinds, rpc.LargeBytes)
	if err != nil || size <= rpc.LargeBytes {
		return p, err
	}
	if err := rpc.ReserveAnswer(ctx, r.OrgID, size); err != nil {
		return Payloads{}, err
	}
	p, _, err = s.payloadsUpTo(ctx, r, kinds, math.MaxInt32)
	return p, err
}

// payloadsUpTo leaves out each value that is over limit, and returns the size of all.
func (s *Store) payloadsUpTo(ctx context.Context, r *run.Run, kinds []string, limit int) (p Payloads, size int64, err error) {
	query := `SELECT kind, length(body), CASE WHEN length(body) <= $2 THEN body END FROM runner_payloads WHERE run_id = $1`
	args := []any{r.ID, limit}
	if len(kinds) > 0 {
		query += ` AND kind IN (` + marks(3, len(kinds)) + `)`
	}
	for _, kind := range kinds {
		args = append(args, kind)
	}
	fields := map[string]*string{Input: &p.Input, Script: &p.Script, Output: &p.Output, RequestBody: &p.RequestBody, CaseFiles: &p.CaseFiles}
	_, err = database.List(ctx, s.db.Querier, func(scan database.Scan) (kind string, err error) {
		var length int64
		var body sql.NullString
		err = scan(&kind, &length, &body)
		size += length
		if field := fields[kind]; field != nil {
			*field = body.String
		}
		return kind, err
	}, query, args...)
	return p, size, err
}
