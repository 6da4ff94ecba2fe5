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

// Target is an environment in which a workflow's triggers may fire, with the version that they are those of.
type Target struct {
	Environment
	Version *Version
	// Follows says that the version is the base's, so nothing fires while the environment is protected.
	Follows bool
}

// Targets lists a workflow's, the base first.
func (s *Store) Targets(ctx context.Context, w *Workflow) ([]Target, error) {
	return s.targets(ctx, s.db.Querier, w)
}

func (s *Store) targets(ctx context.Context, q database.Querier, w *Workflow) (targets []Target, err error) {
	all, err := releases(ctx, q, w)
	if err != nil {
		return nil, err
	}
	for _, r := range all {
		v, err := s.version(ctx, q, w.ID, r.Version)
		if err != nil {
			return nil, err
		}
		targets = append(targets, Target{Environment: r.Environment, Version: v})
	}
	if all.Of("") == nil {
		return targets, nil
	}
	base := targets[0].Version
	names := base.Descriptor.TriggerEnvironments()
	if len(names) == 0 {
		return targets, nil
	}
	known, err := database.List(ctx, q, func(scan database.Scan) (env Environment, err error) {
		err = scan(&env.ID, &env.Name)
		return env, err
	}, `SELECT id, name FROM runner_environments WHERE org_id = $1 AND NOT closed ORDER BY name`, w.OrgID)
	for _, env := range known {
		if slices.Contains(names, env.Name) && all.Of(env.ID) == nil {
			targets = append(targets, Target{Environment: env, Version: base, Follows: true})
		}
	}
	return targets, err
}

// setTriggers makes the triggers of a workflow's releases its own. A cron trigger that
// has not changed keeps its schedule, so a release neither skips nor repeats a time.
func (s *Store) setTriggers(ctx context.Context, tx database.Querier, w *Workflow, now time.Time) error {
	targets, err := s.targets(ctx, tx, w)
	if err != nil {
		return err
	}
	if err := tx.Exec(ctx, `DELETE FROM runner_subscriptions WHERE workflow_id = $1`, w.ID); err != nil {
		return err
	}
	var kept []string
	for _, target := range targets {
		for _, t := range target.Version.Descriptor.Triggers {
			// A subscription only says that the workflow is worth a look, so it holds for all environments.
			for _, pair := range subscriptions(t) {
				if err := tx.Exec(ctx, `INSERT INTO runner_subscriptions (org_id, event, source, workflow_id) VALUES ($1, $2, $3, $4)
					ON CONFLICT DO NOTHING`, w.OrgID, pair[0], pair[1], w.ID); err != nil {
					return err
				}
			}
			if t.Kind != "cron" || !t.FiresIn(target.Name) {
				continue
			}
			id, err := putCron(ctx, tx, w, target.Environment, t, now)
			if err != nil {
				return err
			}
			kept = append(kept, id)
		}
	}
	all, err := database.List(ctx, tx, database.Column[string], `SELECT id FROM runner_schedules WHERE workflow_id = $1 AND run_id = ''`, w.ID)
	for i := 0; i < len(all) && err == nil; i++ {
		if !slices.Contains(kept, all[i]) {
			err = tx.Exec(ctx, `DELETE FROM runner_schedules WHERE id = $1`, all[i])
		}
	}
	return err
}

func putCron(ctx context.Context, tx database.Querier, w *Workflow, env Environment, t descriptor.Trigger, now time.Time) (string, error) {
	times, err := cron.Parse(t.Expr, t.Timezone)
	if err != nil {
		return "", err
	}
	return putSchedule(ctx, tx, &Schedule{
		ID: rpc.NewID(), OrgID: w.OrgID, WorkflowID: w.ID, When: &runnerv1.When{Cron: t.Expr, Timezone: t.Timezone}, Input: string(t.Input),
		EnvironmentID: env.ID, Environment: env.Name, Fingerprint: fingerprint(t, env.ID), NextAt: times.Next(now).UnixMicro(),
	})
}

func fingerprint(t descriptor.Trigger, environmentID string) string {
	return fmt.Sprintf("%x%s", sha256.Sum256(fmt.Appendf(nil, "%q %q %s", t.Expr, t.Timezone, t.Input)), environmentID)
}

// Trigger returns the trigger of d that the schedule stands for, or the zero value.
func (s *Schedule) Trigger(d *descriptor.Descriptor) descriptor.Trigger {
	for _, t := range d.Triggers {
		if t.Kind == "cron" && t.FiresIn(s.Environment) && fingerprint(t, s.EnvironmentID) == s.Fingerprint {
			return t
		}
	}
	return descriptor.Trigger{}
}

// subscriptions returns a trigger's pairs of an event and a source.
func subscriptions(t descriptor.Trigger) (pairs [][2]string) {
	if t.Kind == "webhook" {
		return [][2]string{{"webhook", t.Name}}
	}
	for _, slug := range t.Workflows {
		for _, conclusion := range t.Endings() {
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
