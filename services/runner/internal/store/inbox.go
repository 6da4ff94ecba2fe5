package store

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// maxClientUnread leaves the rest of a run's room for its team.
const maxClientUnread = 10

// Steering is a message on its way to one of a run's agents.
type Steering struct {
	// Message has its ID, its text and its sender.
	Message *runnerv1.InboxMessage
	// Agent is as in SteerRunRequest.
	Agent                  string
	RequestID, RequestHash string
	// FromClient limits the choice to the agents that take a client's messages.
	FromClient bool
}

// Steer stores a message, or returns the one that has its request ID. An agent closes
// under the same lock, so it either finds the message or is no longer there to be chosen.
func (s *Store) Steer(ctx context.Context, org, runID string, in Steering, now time.Time) (m *runnerv1.InboxMessage, err error) {
	err = s.changeRun(ctx, org, runID, func(c *change, r *run.Run) error {
		if m, err = c.repeatedMessage(ctx, r, in); m != nil || err != nil {
			return err
		}
		if err := r.CheckSteerable(); err != nil {
			return err
		}
		if err := c.checkWorkerSteers(ctx, r); err != nil {
			return err
		}
		listeners, err := database.List(ctx, c.Querier, scanMessage[runnerv1.Listener], `SELECT body FROM runner_listeners WHERE run_id = $1`, r.ID)
		if err != nil {
			return err
		}
		if in.FromClient {
			if len(r.Inbox.GetUnread()) >= maxClientUnread {
				return fault.New(fault.LimitExceeded, "the run has %d unread messages, and takes no more from a client", maxClientUnread).
					WithHint("wait until its agent has read them")
			}
			listeners = slices.DeleteFunc(listeners, func(l *runnerv1.Listener) bool { return !l.GetForClient() })
		}
		m = in.Message
		if err := r.Steer(m, in.Agent, listeners, now); err != nil {
			return err
		}
		c.topics = append(c.topics, StatusTopic(r.ID)) // Its worker waits there for a cancel.
		return c.Exec(ctx, `INSERT INTO runner_messages (org_id, run_id, number, request_id, request_hash, body) VALUES (`+marks(1, 6)+`)`,
			r.OrgID, r.ID, m.GetNumber(), in.RequestID, in.RequestHash, messageAt(&m))
	})
	return m, err
}

func scanMessage[M any, P pointer[M]](scan database.Scan) (m P, err error) {
	err = scan(messageAt(&m))
	return m, err
}

func (c *change) repeatedMessage(ctx context.Context, r *run.Run, in Steering) (m *runnerv1.InboxMessage, err error) {
	if in.RequestID == "" {
		return nil, nil
	}
	var hash string
	scan := c.Row(ctx, `SELECT request_hash, body FROM runner_messages WHERE run_id = $1 AND request_id = $2`, r.ID, in.RequestID)
	if err := scan(&hash, messageAt(&m)); err != nil {
		return nil, database.OrMissing(err, nil)
	}
	if hash != in.RequestHash {
		return nil, fault.New(fault.Conflict, "the request ID %q was used for another message", in.RequestID).WithHint("use a new ID for a new message")
	}
	return m, nil
}

// checkWorkerSteers refuses a run whose latest worker would never hand a message on.
func (c *change) checkWorkerSteers(ctx context.Context, r *run.Run) error {
	worker, err := scanMessage[runnerv1.WorkerInfo](c.Row(ctx, `SELECT info FROM runner_workers WHERE org_id IN ($1, '') AND id = $2`, r.OrgID, r.Holder.ID))
	if errors.Is(err, sql.ErrNoRows) || worker.GetKnowsSteering() {
		return nil
	} else if err != nil {
		return err
	}
	return fault.New(fault.Unsupported, "run %s is on the worker %q, which is too old to pass messages to agents", r.ID, worker.GetName()).
		WithHint("upgrade the worker")
}

// Messages returns those of a run's messages that follow a number. With none it makes no query.
func (s *Store) Messages(ctx context.Context, r *run.Run, after uint32) ([]*runnerv1.InboxMessage, error) {
	if r.Inbox.GetCount() <= after {
		return nil, nil
	}
	messages, err := database.List(ctx, s.db.Querier, scanMessage[runnerv1.InboxMessage],
		`SELECT body FROM runner_messages WHERE run_id = $1 AND number > $2 AND number <= $3 ORDER BY number`, r.ID, after, r.Inbox.GetCount())
	if err != nil {
		return nil, err
	}
	for _, m := range messages {
		m.Unread = r.IsUnread(m.GetId())
	}
	return messages, nil
}

// putListeners stores the changes of a report, of which only each agent's last one counts.
func putListeners(ctx context.Context, tx database.Querier, r *run.Run) error {
	if len(r.NewListeners) == 0 || r.Ended() {
		return nil
	}
	if r.Attempt > 1 { // The agents that go on in this attempt say so again.
		if err := tx.Exec(ctx, `DELETE FROM runner_listeners WHERE run_id = $1 AND attempt < $2`, r.ID, r.Attempt); err != nil {
			return err
		}
	}
	last := map[string]*runnerv1.Listener{}
	for _, l := range r.NewListeners {
		last[l.GetKey()] = l
	}
	for _, l := range last {
		if err := putListener(ctx, tx, r, l); err != nil {
			return err
		}
	}
	return nil
}

func putListener(ctx context.Context, tx database.Querier, r *run.Run, l *runnerv1.Listener) error {
	if l.GetClosed() {
		return tx.Exec(ctx, `DELETE FROM runner_listeners WHERE run_id = $1 AND agent_key = $2`, r.ID, l.GetKey())
	}
	body, err := proto.Marshal(l)
	if err != nil {
		return err
	}
	return tx.Exec(ctx, `INSERT INTO runner_listeners (org_id, run_id, agent_key, attempt, body) VALUES (`+marks(1, 5)+`)
		ON CONFLICT (run_id, agent_key) DO UPDATE SET body = excluded.body`, r.OrgID, r.ID, l.GetKey(), r.Attempt, body)
}

// inheritMessages lets a retry's agents read what they had not, and one that starts afresh read all of its own again.
func (c *change) inheritMessages(ctx context.Context, r, failed *run.Run) error {
	return c.Exec(ctx, `INSERT INTO runner_messages (org_id, run_id, number, request_id, request_hash, body)
		SELECT org_id, CAST($1 AS TEXT), number, '', '', body FROM runner_messages WHERE run_id = $2`, r.ID, failed.ID)
}
