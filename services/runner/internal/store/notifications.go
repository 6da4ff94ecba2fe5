package store

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// The kinds of Followup that questions have. Their targets are JSON.
const (
	// Announce has an Announcement.
	Announce = "question"
	// AnswerClick has a SlackClick.
	AnswerClick = "slack_click"
	// UpdateMessage has a SlackMessage. It falls due when that message's question closes.
	UpdateMessage = "slack_update"
)

// SlackMessage is a question that has been posted to Slack.
type SlackMessage struct {
	Announcement
	Channel   string `json:"channel"`
	Timestamp string `json:"ts"`
}

// SlackClick is a verified click on one of a question's options.
type SlackClick struct {
	GateID  string `json:"gate"`
	Option  int    `json:"option"`
	User    string `json:"user"`
	Channel string `json:"channel"`
	// SentAt is when Slack signed it, in seconds.
	SentAt int64 `json:"at"`
}

var notifyOn = map[string]string{"success": "completion", "failure": "failure", "cancelled": "cancelled"}

// notifyOfEnd stores a follow-up for each notification that the end of r calls for.
func (c *change) notifyOfEnd(ctx context.Context, r *run.Run) error {
	v, err := c.s.version(ctx, c.Querier, r.WorkflowID, r.Version)
	if err != nil {
		return err
	}
	for i, n := range v.Descriptor.Notifications {
		if n.On == notifyOn[r.Conclusion()] {
			if err := c.addFollowups(ctx, r, Notify, fmt.Sprintf(`'%d'`, i)); err != nil {
				return err
			}
		}
	}
	return c.updateMessages(ctx, r, "")
}

// addFollowup stores one whose target is JSON, unless it is there already.
func (c *change) addFollowup(ctx context.Context, r *run.Run, kind string, target any, dueAt int64) error {
	text, err := json.Marshal(target)
	if err != nil {
		return err
	}
	c.topics = append(c.topics, FollowupTopic(kind))
	return c.Exec(ctx, `INSERT INTO runner_followups (org_id, run_id, kind, target, tries, due_at) VALUES ($1, $2, $3, $4, 0, $5) ON CONFLICT DO NOTHING`,
		r.OrgID, r.ID, kind, string(text), dueAt)
}

// updateMessages makes the Slack messages of a gate due for their outcome, or with "" those of all of r's gates.
func (c *change) updateMessages(ctx context.Context, r *run.Run, gateID string) error {
	if v, err := c.s.version(ctx, c.Querier, r.WorkflowID, r.Version); err != nil || r.ParentID == "" && len(v.Descriptor.Notifications) == 0 {
		return err // Most runs can have none, and are spared the statement.
	}
	n, err := c.ExecCount(ctx, `UPDATE runner_followups SET due_at = 0 WHERE run_id = $1 AND kind = $2 AND tries = 0 AND target LIKE $3`,
		r.ID, UpdateMessage, `%"gate":"`+gateID+`%`)
	if n > 0 {
		c.topics = append(c.topics, FollowupTopic(UpdateMessage))
	}
	return err
}

// lockRun is changeRun for a change beside a run, which may have ended long ago, and so must not be saved again.
func (s *Store) lockRun(ctx context.Context, org, id string, fn func(*change, *run.Run) error) error {
	return s.change(ctx, func(c *change) error {
		r, err := scanRun(c.Row(ctx, selectRun+`WHERE id = $1 AND org_id = $2`+s.db.ForUpdate(), id, org))
		if err != nil {
			return database.OrMissing(err, noRun(id))
		}
		return fn(c, r)
	})
}

// KeepSlackMessage finishes the follow-up that posted a message, and has the message updated once its question closes.
func (s *Store) KeepSlackMessage(ctx context.Context, f Followup, m SlackMessage) error {
	return s.lockRun(ctx, f.OrgID, f.RunID, func(c *change, r *run.Run) error {
		g, err := scanGate(c.Row(ctx, selectGateState+`WHERE id = $1`, m.GateID))
		if err != nil {
			return err
		}
		dueAt := int64(math.MaxInt64)
		if g.ClosedAt != 0 || r.Ended() {
			dueAt = 0
		}
		if err := c.addFollowup(ctx, r, UpdateMessage, m, dueAt); err != nil {
			return err
		}
		return c.Exec(ctx, `DELETE FROM runner_followups WHERE run_id = $1 AND kind = $2 AND target = $3`, f.RunID, f.Kind, f.Target)
	})
}

// AddSlackClick stores a click for a follow-up to answer with.
func (s *Store) AddSlackClick(ctx context.Context, org, runID string, click SlackClick) error {
	return s.lockRun(ctx, org, runID, func(c *change, r *run.Run) error { return c.addFollowup(ctx, r, AnswerClick, click, 0) })
}

// PostponeFollowup is RetryFollowup for one that only had to wait, and so has used no try.
func (s *Store) PostponeFollowup(ctx context.Context, f Followup, until time.Time) error {
	return s.db.Write(ctx, `UPDATE runner_followups SET due_at = $4, tries = $5 WHERE run_id = $1 AND kind = $2 AND target = $3`,
		f.RunID, f.Kind, f.Target, until.UnixMicro(), f.Tries-1)
}

// AddNotice adds a notice to a run's log, even after its end.
func (s *Store) AddNotice(ctx context.Context, org, runID string, notice *runnerv1.Notice, now time.Time) error {
	return s.lockRun(ctx, org, runID, func(c *change, r *run.Run) error {
		r.Record(&runnerv1.Event{Kind: &runnerv1.Event_Notice{Notice: notice}}, now)
		c.runs = append(c.runs, r)
		if err := c.Exec(ctx, updateRun, append([]any{r.ID}, stateFields(r)...)...); err != nil {
			return err
		}
		return putEvents(ctx, c.Querier, r)
	})
}
