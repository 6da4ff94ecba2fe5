-- +goose Up
ALTER TABLE runner_runs ADD COLUMN transcript_bytes BIGINT NOT NULL DEFAULT 0;

CREATE TABLE runner_transcript_steps (
  org_id  TEXT NOT NULL,
  run_id  TEXT NOT NULL REFERENCES runner_runs (id) ON DELETE CASCADE,
  agent   INTEGER NOT NULL,
  attempt INTEGER NOT NULL, -- 0 or less for a step that a retry took over
  number  BIGINT NOT NULL,
  calls   INTEGER NOT NULL, -- 1 for a model call that was answered, or else 0
  opening BYTEA,            -- trestle.runner.v1.TranscriptOpening, if the step has one
  body    BYTEA NOT NULL,   -- trestle.runner.v1.TranscriptStep
  PRIMARY KEY (run_id, agent, attempt, number)
);

-- The turns of a session share their parts. A part belongs to the last run that
-- used it, and so is kept for as long as any of them is.
CREATE TABLE runner_transcript_parts (
  org_id TEXT NOT NULL,
  scope  TEXT NOT NULL, -- the session's ID, or else the run's
  digest BYTEA NOT NULL,
  run_id TEXT NOT NULL REFERENCES runner_runs (id) ON DELETE CASCADE,
  body   BYTEA NOT NULL,
  PRIMARY KEY (scope, digest)
);
CREATE INDEX runner_transcript_parts_by_run ON runner_transcript_parts (run_id);
