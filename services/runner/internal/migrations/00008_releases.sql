-- +goose Up
-- A release points an environment at a version. runner_workflows.version is the newest, released or not.
CREATE TABLE runner_releases (
  org_id         TEXT NOT NULL,
  workflow_id    TEXT NOT NULL REFERENCES runner_workflows (id) ON DELETE CASCADE,
  environment_id TEXT NOT NULL, -- empty for the base
  version        INTEGER NOT NULL,
  released_at    BIGINT NOT NULL,
  PRIMARY KEY (workflow_id, environment_id)
);
INSERT INTO runner_releases (org_id, workflow_id, environment_id, version, released_at)
  SELECT w.org_id, w.id, '', v.number, v.created_at
  FROM runner_workflows w JOIN runner_versions v ON v.workflow_id = w.id AND v.number = w.version;

-- The environments that have had a run or have been deleted. The row's lock orders the two.
CREATE TABLE runner_environments (
  id     TEXT PRIMARY KEY,
  org_id TEXT NOT NULL,
  closed BOOLEAN NOT NULL
);

-- What deleted runs consumed.
CREATE TABLE runner_past_usage (
  org_id             TEXT NOT NULL,
  day                BIGINT NOT NULL, -- from 1970, in UTC
  slug               TEXT NOT NULL,
  runs               BIGINT NOT NULL,
  compute_micros     BIGINT NOT NULL,
  input_tokens       BIGINT NOT NULL,
  output_tokens      BIGINT NOT NULL,
  cache_read_tokens  BIGINT NOT NULL,
  cache_write_tokens BIGINT NOT NULL,
  cost_usd           DOUBLE PRECISION NOT NULL,
  model_calls        BIGINT NOT NULL,
  unpriced_calls     BIGINT NOT NULL,
  PRIMARY KEY (org_id, day, slug)
);
