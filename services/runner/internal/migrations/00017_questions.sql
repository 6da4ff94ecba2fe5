-- +goose Up
ALTER TABLE runner_gates ADD COLUMN starters TEXT NOT NULL DEFAULT ''; -- IDs that may not answer, with spaces between
ALTER TABLE runner_gates ADD COLUMN answered_by_name TEXT NOT NULL DEFAULT '';
ALTER TABLE runner_gates ADD COLUMN answered_by_email TEXT NOT NULL DEFAULT '';

-- How many questions a run and its descendants have lately had for one notification.
-- It has no foreign key, which would make a child wait for the lock of its root.
CREATE TABLE runner_question_bursts (
  root_id      TEXT NOT NULL,
  workflow_id  TEXT NOT NULL,
  notification INTEGER NOT NULL,
  questions    INTEGER NOT NULL,
  ends_at      BIGINT NOT NULL,
  PRIMARY KEY (root_id, workflow_id, notification)
);
