package store

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/question"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// A run and its descendants get a message for each of their first burstQuestions
// in burstTime. One digest at the end of that time stands for all the others.
const (
	burstQuestions = 10
	burstTime      = 5 * time.Minute
)

// Announcement is the target of an Announce follow-up.
type Announcement struct {
	// WorkflowID, Version and Index name the notification, which may be an ancestor's.
	WorkflowID string `json:"workflow"`
	Version    uint32 `json:"version"`
	Index      int    `json:"index"`
	GateID     string `json:"gate"`
	// Digest makes it stand for that question and the rest of its burst.
	Digest bool `json:"digest,omitempty"`
}

// announceGate stores a follow-up for each notification that a new gate calls for. If its
// run has none, those of the nearest ancestor that has some serve.
func (c *change) announceGate(ctx context.Context, r *run.Run, entry string, g *Gate, now time.Time) error {
	if g.GetMatchJson() != "" || r.Variant.GetQuiet() { // The first waits for an event, and not for a person.
		return nil
	}
	if slices.Equal(g.GetAssignees(), []string{question.Client}) { // Nobody on the team is asked.
		return nil
	}
	_, budget := question.BudgetOf(entry)
	a := Announcement{WorkflowID: r.WorkflowID, Version: r.Version, GateID: g.GetId()}
	for parent := r.ParentID; ; {
		v, err := c.s.version(ctx, c.Querier, a.WorkflowID, a.Version)
		if err != nil {
			return err
		}
		indexes := questionNotifications(v.Descriptor.Notifications, budget)
		for _, a.Index = range indexes {
			if err := c.addAnnouncement(ctx, r, a, now); err != nil {
				return err
			}
		}
		if len(indexes) > 0 || parent == "" {
			return nil
		}
		err = c.Row(ctx, `SELECT workflow_id, version, parent_id FROM runner_runs WHERE id = $1`, parent)(&a.WorkflowID, &a.Version, &parent)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// questionNotifications picks those that a question calls for. A target that listens
// for both questions and budgets hears of a budget once.
func questionNotifications(all []descriptor.Notification, budget bool) (indexes []int) {
	for i, n := range all {
		heardOfBudget := budget && slices.ContainsFunc(all, func(other descriptor.Notification) bool {
			return other.On == descriptor.OnBudget && other.Channel == n.Channel && other.Target == n.Target
		})
		if n.On == descriptor.OnBudget && budget || n.On == descriptor.OnQuestion && !heardOfBudget {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (c *change) addAnnouncement(ctx context.Context, r *run.Run, a Announcement, now time.Time) error {
	var questions int
	var endsAt int64
	err := c.Row(ctx, `INSERT INTO runner_question_bursts AS b (root_id, workflow_id, notification, questions, ends_at) VALUES ($1, $2, $3, 1, $4)
		ON CONFLICT (root_id, workflow_id, notification) DO UPDATE SET
			questions = CASE WHEN b.ends_at <= $5 THEN 1 ELSE b.questions + 1 END,
			ends_at = CASE WHEN b.ends_at <= $5 THEN $4 ELSE b.ends_at END
		RETURNING questions, ends_at`,
		RootOf(r), a.WorkflowID, a.Index, now.Add(burstTime).UnixMicro(), now.UnixMicro())(&questions, &endsAt)
	switch {
	case err != nil:
		return err
	case questions <= burstQuestions:
		return c.addFollowup(ctx, r, Announce, a, 0)
	case questions == burstQuestions+1:
		a.Digest = true
		return c.addFollowup(ctx, r, Announce, a, endsAt)
	}
	return nil
}

// RootOf names the run at the top of r's family, which may be r.
func RootOf(r *run.Run) string {
	if r.RootID != "" {
		return r.RootID
	}
	return r.ID
}

// ForgetBursts deletes the counts that no longer hold anything back.
func (s *Store) ForgetBursts(ctx context.Context, now time.Time) error {
	return s.db.Write(ctx, `DELETE FROM runner_question_bursts WHERE (root_id, workflow_id, notification) IN
		(SELECT root_id, workflow_id, notification FROM runner_question_bursts WHERE ends_at <= $1`+s.db.SkipLocked()+`)`, now.UnixMicro())
}

// CountOpenGates counts those of a run and its descendants.
func (s *Store) CountOpenGates(ctx context.Context, org, rootID string, now time.Time) (int, error) {
	return database.Column[int](s.db.Row(ctx, `SELECT count(*) FROM runner_gates g JOIN runner_runs r ON r.id = g.run_id
		WHERE g.org_id = $1 AND (r.id = $2 OR r.root_id = $2) AND `+takesAnswer, org, rootID, now.UnixMicro()))
}
