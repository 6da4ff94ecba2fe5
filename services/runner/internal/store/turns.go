package store

import (
	"context"
	"database/sql"

	"google.golang.org/protobuf/proto"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// Turn is one of a session's runs, with its input and its output.
type Turn struct {
	Run      *run.Run
	Payloads Payloads
}

const selectTurns = `SELECT ` + originColumns + `, ` + stateColumns + `,
	(SELECT body FROM runner_payloads WHERE run_id = r.id AND kind = '` + Input + `'),
	(SELECT body FROM runner_payloads WHERE run_id = r.id AND kind = '` + Output + `')
	FROM runner_runs r WHERE session_id = $1 AND session_id <> '' AND id > $2 ORDER BY id LIMIT $3`

// Turns lists a page of a session's turns, oldest first, and gives the next page's token.
func (s *Store) Turns(ctx context.Context, n *Session, pageToken string, pageSize uint32) ([]Turn, string, error) {
	limit := database.PageLimit(pageSize)
	page := largePage[Turn]{
		org: n.OrgID, rows: limit - 1, id: func(t Turn) string { return t.Run.ID },
		size: func(t Turn) int { return len(t.Payloads.Input) + len(t.Payloads.Output) + proto.Size(t.Run.Error) },
		scan: func(scan database.Scan) (Turn, error) {
			var input, output sql.NullString
			r, err := scanRun(func(fields ...any) error { return scan(append(fields, &input, &output)...) })
			return Turn{r, Payloads{Input: input.String, Output: output.String}}, err
		},
	}
	return page.read(ctx, s.db.Querier, selectTurns, n.ID, pageToken, limit)
}
