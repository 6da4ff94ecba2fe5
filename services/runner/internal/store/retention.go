package store

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/database"
)

// eventsPerDelete keeps a transaction short, whatever the size of a run's log.
const eventsPerDelete = 2000

// unneeded spares a run whose end has yet to be acted on, or whose parent may
// still ask for its result.
const unneeded = ` AND NOT EXISTS (SELECT 1 FROM runner_followups f WHERE f.run_id = runner_runs.id)
	AND NOT EXISTS (SELECT 1 FROM runner_runs parent WHERE parent.id = runner_runs.parent_id AND parent.ended_at = 0)`

// ExpireRuns deletes the runs that ended before cutoff.
func (s *Store) ExpireRuns(ctx context.Context, cutoff time.Time) error {
	return s.eachEnded(ctx, expireRun, cutoff, unneeded, func(tx database.Querier, r Ref) error {
		if _, more, err := deleteEvents(ctx, tx, r.ID, ""); more || err != nil {
			return err
		}
		if _, err := deleteRuns(ctx, tx, `id = $1`, r.ID); err != nil {
			return err
		}
		return recordDeletion(ctx, tx, r.OrgID, deletedRun, r.ID)
	})
}

var (
	expiring      = fmt.Sprintf(` AND channel NOT IN (%d, %d)`, runnerv1.Channel_CHANNEL_LIFECYCLE, runnerv1.Channel_CHANNEL_OUTPUT)
	expiredNotice = &runnerv1.Notice{Text: "This run's phases, log and agent events were deleted when their retention ended."}
)

// ExpireEvents deletes the transcripts, messages and events of runs that ended before cutoff, but for those
// that say how each went. A notice takes the place of the first.
func (s *Store) ExpireEvents(ctx context.Context, cutoff, now time.Time) error {
	return s.eachEnded(ctx, expireEvents, cutoff, ` AND NOT events_expired`, func(tx database.Querier, r Ref) error {
		first, more, err := deleteEvents(ctx, tx, r.ID, expiring)
		if more || err != nil {
			return err
		}
		if err := deleteTranscripts(ctx, tx, r.ID); err != nil {
			return err
		}
		if err := tx.Exec(ctx, `DELETE FROM runner_messages WHERE run_id = $1`, r.ID); err != nil {
			return err
		}
		if err := tx.Exec(ctx, `UPDATE runner_runs SET events_expired = TRUE WHERE id = $1`, r.ID); first == 0 || err != nil {
			return err
		}
		e := &runnerv1.Event{
			RunId: r.ID, Cursor: first, Time: timestamppb.New(now), Channel: runnerv1.Channel_CHANNEL_LIFECYCLE, Kind: &runnerv1.Event_Notice{Notice: expiredNotice},
		}
		body, err := proto.Marshal(e)
		if err == nil {
			err = tx.Exec(ctx, `INSERT INTO runner_events (org_id, run_id, position, channel, body) VALUES ($1, $2, $3, $4, $5)`,
				r.OrgID, r.ID, first, int32(e.GetChannel()), body)
		}
		return err
	})
}

// eachEnded calls step, under the run's lock, until no run that ended before
// cutoff meets the condition. Replicas pass over each other's runs.
//
// The cutoff moves with the clock, so it also times the runs that are put off.
func (s *Store) eachEnded(ctx context.Context, job Job, cutoff time.Time, condition string, step func(database.Querier, Ref) error) error {
	for {
		var r Ref
		err := chore.Recover(func() error {
			return s.db.Tx(ctx, func(tx database.Querier) (err error) {
				r, err = scanRef(tx.Row(ctx, `SELECT org_id, id FROM runner_runs WHERE ended_at > 0 AND ended_at < $1`+condition+
					s.putOff.except(job, "id", cutoff)+` ORDER BY ended_at LIMIT 1`+s.db.SkipLocked(), cutoff.UnixMicro()))
				if err != nil {
					return err
				}
				return step(tx, r)
			})
		})
		if r.ID == "" {
			return database.OrMissing(err, nil)
		}
		if err := s.Isolate(ctx, job, r.ID, cutoff, func() error { return err }); err != nil {
			return err
		}
	}
}

// deleteEvents deletes a batch from the end of a run's log. first is the lowest
// position that it deleted, or 0.
func deleteEvents(ctx context.Context, tx database.Querier, runID, condition string) (first int64, more bool, err error) {
	from := ` FROM runner_events WHERE run_id = $1` + condition
	last, err := database.List(ctx, tx, database.Column[int64], `SELECT position`+from+` ORDER BY position DESC LIMIT $2`, runID, eventsPerDelete+1)
	if err != nil || len(last) == 0 {
		return 0, false, err
	}
	first = last[min(len(last), eventsPerDelete)-1]
	err = tx.Exec(ctx, `DELETE`+from+` AND position >= $2`, runID, first)
	return first, len(last) > eventsPerDelete, err
}
