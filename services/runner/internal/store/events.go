package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

const (
	// SQLite's driver binds parameters in quadratic time.
	eventsPerInsert = 50
	batchEvents     = 500
	// Well under the 4 MiB that gRPC clients accept by default.
	batchBytes = 1 << 20
)

func putEvents(ctx context.Context, tx database.Querier, r *run.Run) error {
	for events := range slices.Chunk(r.NewEvents, eventsPerInsert) {
		var rows []string
		args := []any{r.OrgID, r.ID}
		for _, e := range events {
			body, err := proto.Marshal(e)
			if err != nil {
				return err
			}
			rows = append(rows, `($1, $2, `+marks(len(args)+1, 3)+`)`)
			args = append(args, e.GetCursor(), int32(e.GetChannel()), body)
		}
		if err := tx.Exec(ctx, `INSERT INTO runner_events (org_id, run_id, position, channel, body) VALUES `+strings.Join(rows, ", "), args...); err != nil {
			return err
		}
	}
	return nil
}

// Events reads the next batch on some channels, after a cursor and up to the
// one that r has. It is empty only if there is no such event.
func (s *Store) Events(ctx context.Context, r *run.Run, channels []runnerv1.Channel, after int64) ([]*runnerv1.Event, error) {
	numbers := make([]string, len(channels))
	for i, channel := range channels {
		numbers[i] = fmt.Sprint(int32(channel))
	}
	size := 0
	var position, length int64
	events, err := database.List(ctx, s.db.Querier, func(scan database.Scan) (*runnerv1.Event, error) {
		var body []byte
		if err := scan(&position, &length, &body); err != nil {
			return nil, err
		}
		size += int(length)
		if size > batchBytes {
			return nil, database.ErrEnough
		}
		e := &runnerv1.Event{}
		return e, proto.Unmarshal(body, e)
	}, `SELECT position, length(body), CASE WHEN length(body) <= $5 THEN body END FROM runner_events
		WHERE run_id = $1 AND position > $2 AND position <= $3 AND channel IN (`+strings.Join(numbers, ", ")+`) ORDER BY position LIMIT $4`,
		r.ID, after, r.Cursor, batchEvents, batchBytes)
	if err != nil || len(events) > 0 || length == 0 {
		return events, err
	}
	// The next event is larger than a batch, so it waits for room and goes alone.
	if err := rpc.ReserveAnswer(ctx, r.OrgID, length); err != nil {
		return nil, err
	}
	body, err := database.Column[[]byte](s.db.Row(ctx, `SELECT body FROM runner_events WHERE run_id = $1 AND position = $2`, r.ID, position))
	if errors.Is(err, sql.ErrNoRows) { // Retention came between.
		return s.Events(ctx, r, channels, position)
	} else if err != nil {
		return nil, err
	}
	e := &runnerv1.Event{}
	return []*runnerv1.Event{e}, proto.Unmarshal(body, e)
}
