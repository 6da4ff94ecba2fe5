-- +goose Up
CREATE TABLE runner_run_tags (
  run_id TEXT NOT NULL REFERENCES runner_runs (id) ON DELETE CASCADE,
  org_id TEXT NOT NULL,
  tag    TEXT NOT NULL, -- name=value
  PRIMARY KEY (org_id, tag, run_id)
);
CREATE INDEX runner_run_tags_by_run ON runner_run_tags (run_id);

CREATE INDEX runner_runs_by_environment ON runner_runs (org_id, lower(environment), id);
CREATE INDEX runner_runs_by_retried ON runner_runs (retry_of) WHERE retry_of <> '';
-- A stored error begins with its code's length and its code, so this also finds the runs that are already there.
CREATE INDEX runner_runs_by_error ON runner_runs (org_id, substr(error, 1, 8), id) WHERE error IS NOT NULL;
