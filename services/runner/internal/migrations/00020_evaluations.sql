-- +goose Up
ALTER TABLE runner_runs ADD COLUMN evaluation_id TEXT NOT NULL DEFAULT ''; -- empty for a run that is of no evaluation
CREATE INDEX runner_runs_evaluation ON runner_runs (evaluation_id) WHERE evaluation_id <> '';
ALTER TABLE runner_versions ADD COLUMN only_evaluated BOOLEAN NOT NULL DEFAULT FALSE;
