-- +goose Up
ALTER TABLE runner_versions ADD COLUMN declared BOOLEAN NOT NULL DEFAULT FALSE; -- an agent or a flow, and no program

ALTER TABLE runner_runs ADD COLUMN session_id TEXT NOT NULL DEFAULT '';
ALTER TABLE runner_runs ADD COLUMN wake_at BIGINT NOT NULL DEFAULT 0; -- when a parked run's first timer ends
CREATE INDEX runner_runs_by_session ON runner_runs (session_id, id) WHERE session_id <> '';
CREATE INDEX runner_runs_by_wake ON runner_runs (wake_at) WHERE wake_at > 0;

CREATE TABLE runner_sessions (
  id             TEXT PRIMARY KEY,
  org_id         TEXT NOT NULL,
  workflow_id    TEXT NOT NULL REFERENCES runner_workflows (id) ON DELETE CASCADE,
  slug           TEXT NOT NULL,
  version        INTEGER NOT NULL,
  environment_id TEXT NOT NULL,
  environment    TEXT NOT NULL,
  created_at     BIGINT NOT NULL,
  turns          INTEGER NOT NULL,
  last_run_id    TEXT NOT NULL,
  busy           BOOLEAN NOT NULL, -- that run has not ended
  info           TEXT NOT NULL, -- JSON
  mcp            BYTEA, -- trestle.runner.v1.McpSnapshot
  memory         BYTEA -- trestle.runner.v1.Memory
);
CREATE INDEX runner_sessions_by_org ON runner_sessions (org_id, id);
CREATE INDEX runner_sessions_by_workflow ON runner_sessions (workflow_id, id);
