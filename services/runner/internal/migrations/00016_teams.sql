-- +goose Up
-- Every release that a workflow has had. runner_releases names each environment's latest.
CREATE TABLE runner_release_history (
  org_id         TEXT NOT NULL,
  workflow_id    TEXT NOT NULL REFERENCES runner_workflows (id) ON DELETE CASCADE,
  number         INTEGER NOT NULL,
  environment_id TEXT NOT NULL,
  environment    TEXT NOT NULL,
  version        INTEGER NOT NULL,
  previous       INTEGER NOT NULL, -- the number that a rollback returns to, or 0
  action         TEXT NOT NULL, -- deploy, promote or rollback
  source         TEXT NOT NULL,
  actor          TEXT NOT NULL,
  actor_name     TEXT NOT NULL,
  released_at    BIGINT NOT NULL,
  PRIMARY KEY (workflow_id, number)
);
CREATE INDEX runner_release_history_by_version ON runner_release_history (workflow_id, version);
-- Until releases were stored, each version was deployed as it was made.
INSERT INTO runner_release_history
  SELECT v.org_id, v.workflow_id, v.number, '', '', v.number, v.number - 1, 'deploy', '', '', '',
    CASE WHEN v.number = r.version THEN r.released_at ELSE v.created_at END
  FROM runner_versions v JOIN runner_releases r ON r.workflow_id = v.workflow_id AND v.number <= r.version;
ALTER TABLE runner_releases ADD COLUMN number INTEGER NOT NULL DEFAULT 0;
UPDATE runner_releases SET number = version;

-- Set once a release or a trigger has named the environment.
ALTER TABLE runner_environments ADD COLUMN name TEXT NOT NULL DEFAULT '';
CREATE INDEX runner_environments_by_org ON runner_environments (org_id);

ALTER TABLE runner_schedules ADD COLUMN starters TEXT NOT NULL DEFAULT ''; -- the keys and people that led to it, with spaces between

CREATE TABLE runner_protections (
  org_id         TEXT NOT NULL,
  environment_id TEXT NOT NULL, -- empty for the base
  environment    TEXT NOT NULL,
  release_role   INTEGER NOT NULL, -- trestle.api.v1.Role
  start_role     INTEGER NOT NULL,
  PRIMARY KEY (org_id, environment_id)
);

CREATE TABLE runner_deliveries (
  id          TEXT PRIMARY KEY,
  org_id      TEXT NOT NULL,
  webhook     TEXT NOT NULL,
  received_at BIGINT NOT NULL,
  size        INTEGER NOT NULL,
  identity    BYTEA NOT NULL, -- what its runs' request IDs are made from
  summary     BYTEA NOT NULL, -- trestle.runner.v1.Delivery
  request     BYTEA NOT NULL, -- trestle.runner.v1.DeliveredRequest
  body        BYTEA NOT NULL
);
CREATE INDEX runner_deliveries_by_webhook ON runner_deliveries (org_id, webhook, id, size);
CREATE INDEX runner_deliveries_by_time ON runner_deliveries (received_at);

ALTER TABLE runner_runs ADD COLUMN priority INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runner_runs ADD COLUMN rate_lane TEXT NOT NULL DEFAULT '';
ALTER TABLE runner_runs ADD COLUMN debounce_lane TEXT NOT NULL DEFAULT '';
ALTER TABLE runner_runs ADD COLUMN hold INTEGER NOT NULL DEFAULT 0; -- what blocks it: 0 its lane, 1 its debounce, 2 its rate
ALTER TABLE runner_runs ADD COLUMN deadline BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runner_runs ADD COLUMN retries INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runner_runs ADD COLUMN automatic BOOLEAN NOT NULL DEFAULT FALSE; -- a retry that no person asked for
CREATE INDEX runner_runs_by_call ON runner_runs (parent_id, request_hash, id) WHERE awaited;
DROP INDEX runner_runs_queued;
CREATE INDEX runner_runs_queued ON runner_runs (placement_id, workflow_id, priority DESC, id, queued_at) WHERE status = 1 AND NOT blocked;
DROP INDEX runner_runs_blocked;
CREATE INDEX runner_runs_blocked ON runner_runs (org_id, lane, hold, priority DESC, id) WHERE status = 1 AND blocked;
CREATE INDEX runner_runs_holding_lanes ON runner_runs (lane, id) WHERE lane <> '' AND ended_at = 0 AND (NOT blocked OR hold = 2);
CREATE INDEX runner_runs_behind_rates ON runner_runs (rate_lane, priority DESC, id) WHERE status = 1 AND blocked AND hold = 2;
CREATE INDEX runner_runs_awaited_in_lanes ON runner_runs (lane) WHERE status = 1 AND blocked AND awaited;
CREATE INDEX runner_runs_awaited_in_rates ON runner_runs (rate_lane) WHERE status = 1 AND blocked AND awaited;
CREATE INDEX runner_runs_by_deadline ON runner_runs (deadline) WHERE deadline > 0 AND ended_at = 0 AND status <> 4;

-- A run's place in its rate. It outlasts the run, which retention may delete.
CREATE TABLE runner_permits (
  lane    TEXT NOT NULL,
  run_id  TEXT NOT NULL,
  free_at BIGINT NOT NULL, -- 0 until the run has started
  PRIMARY KEY (lane, run_id)
);
CREATE INDEX runner_permits_due ON runner_permits (free_at) WHERE free_at > 0;
