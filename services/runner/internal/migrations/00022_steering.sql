-- +goose Up
ALTER TABLE runner_runs ADD COLUMN inbox BYTEA; -- trestle.runner.v1.Inbox; NULL until the run is sent a message

-- The agents that take messages. The rows of a run that has ended mean nothing.
CREATE TABLE runner_listeners (
  org_id    TEXT NOT NULL,
  run_id    TEXT NOT NULL REFERENCES runner_runs (id) ON DELETE CASCADE,
  agent_key TEXT NOT NULL,
  attempt   INTEGER NOT NULL,
  body      BYTEA NOT NULL, -- trestle.runner.v1.Listener
  PRIMARY KEY (run_id, agent_key)
);

CREATE TABLE runner_messages (
  org_id       TEXT NOT NULL,
  run_id       TEXT NOT NULL REFERENCES runner_runs (id) ON DELETE CASCADE,
  number       INTEGER NOT NULL,
  request_id   TEXT NOT NULL,
  request_hash TEXT NOT NULL,
  body         BYTEA NOT NULL, -- trestle.runner.v1.InboxMessage
  PRIMARY KEY (run_id, number)
);
