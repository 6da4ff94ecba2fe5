package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/cron"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// setTriggers makes a descriptor's triggers the workflow's. A cron trigger that
// has not changed keeps its schedule, so a deploy neither skips nor repeats a time.
func setTriggers(ctx context.Context, tx database.Querier, w *Workflow, d *descriptor.Descriptor, now time.Time) error {
	if err := tx.Exec(ctx, `DELETE FROM runner_subscriptions WHERE workflow_id = $1`, w.ID); err != nil {
		return err
	}
	var kept []string
	for _, t := range d.Triggers {
		for _, pair := range subscriptions(t) {
			if err := tx.Exec(ctx, `INSERT INTO runner_subscriptions (org_id, event, source, workflow_id) VALUES ($1, $2, $3, $4)
				ON CONFLICT DO NOTHING`, w.OrgID, pair[0], pair[1], w.ID); err != nil {
				return err
			}
		}
		if t.Kind != "cron" {
			continue
		}
		times, err := cron.Parse(t.Expr, t.Timezone)
		if err != nil {
			return err
		}
		id, err := putSchedule(ctx, tx, &Schedule{
			ID: rpc.NewID(), OrgID: w.OrgID, WorkflowID: w.ID, When: &runnerv1.When{Cron: t.Expr, Timezone: t.Timezone}, Input: string(t.Input),
			Fingerprint: fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %s", t.Expr, t.Timezone, t.Input))), NextAt: times.Next(now).UnixMicro(),
		})
		if err != nil {
			return err
		}
		kept = append(kept, id)
	}
	all, err := database.List(ctx, tx, database.Column[string], `SELECT id FROM runner_schedules WHERE workflow_id = $1 AND run_id = ''`, w.ID)
	for i := 0; i < len(all) && err == nil; i++ {
		if !slices.Contains(kept, all[i]) {
			err = tx.Exec(ctx, `DELETE FROM runner_schedules WHERE id = $1`, all[i])
		}
	}
	return err
}

// subscriptions returns a trigger's pairs of an event and a source.
func subscriptions(t descriptor.Trigger) (pairs [][2]string) {
	if t.Kind == "webhook" {
		return [][2]string{{"webhook", t.Name}}
	}
	conclusions := t.Conclusions
	if len(conclusions) == 0 {
		conclusions = []string{"success", "failure", "cancelled"}
	}
	for _, slug := range t.Workflows {
		for _, conclusion := range conclusions {
			pairs = append(pairs, [2]string{conclusion, slug})
		}
	}
	return pairs
}

// Attached lists the IDs of the workflows that name a webhook endpoint.
func (s *Store) Attached(ctx context.Context, org, endpoint string) ([]string, error) {
	return database.List(ctx, s.db.Querier, database.Column[string],
		`SELECT workflow_id FROM runner_subscriptions WHERE org_id = $1 AND event = 'webhook' AND source = $2 ORDER BY workflow_id`, org, endpoint)
}

// SetCatchUp says whether a workflow's missed cron times start a run.
func (s *Store) SetCatchUp(ctx context.Context, w *Workflow, once bool) error {
	err := s.db.Write(ctx, `UPDATE runner_workflows SET catch_up = $1 WHERE id = $2`, once, w.ID)
	w.CatchUp = once
	return err
}
