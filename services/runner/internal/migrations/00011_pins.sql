-- +goose Up
-- The files that a run's attempts start from, and its own files as it last saved them.
-- A row of runner_saves outlasts its history while either names its snapshot.
ALTER TABLE runner_runs ADD COLUMN pinned BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE runner_runs ADD COLUMN start_snapshot TEXT NOT NULL DEFAULT '';
ALTER TABLE runner_runs ADD COLUMN saved_snapshot TEXT NOT NULL DEFAULT '';
CREATE INDEX runner_runs_pinned ON runner_runs (ended_at) WHERE pinned;
CREATE INDEX runner_runs_by_start_snapshot ON runner_runs (org_id, start_snapshot) WHERE start_snapshot <> '';
CREATE INDEX runner_runs_by_saved_snapshot ON runner_runs (org_id, saved_snapshot) WHERE saved_snapshot <> '';
CREATE INDEX runner_runs_by_pinned_scope ON runner_runs (workflow_id, environment_id, workspace_key) WHERE saved_snapshot <> '';
