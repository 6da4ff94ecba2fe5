-- +goose Up
ALTER TABLE runner_runs ADD COLUMN recording INTEGER NOT NULL DEFAULT 0; -- run.RecordingState
ALTER TABLE runner_runs ADD COLUMN recording_stored BOOLEAN NOT NULL DEFAULT FALSE; -- the run has ended, and has something for a sweep to delete
ALTER TABLE runner_runs ADD COLUMN discards BOOLEAN NOT NULL DEFAULT FALSE; -- it saves no workspace, so no reset waits for it
UPDATE runner_runs SET recording_stored = TRUE WHERE ended_at > 0 AND pinned;
UPDATE runner_runs SET recording_stored = TRUE WHERE ended_at > 0 AND journal_sealed;
DROP INDEX runner_runs_pinned;
DROP INDEX runner_runs_with_sealed_records;
ALTER TABLE runner_runs DROP COLUMN journal_sealed;
CREATE INDEX runner_runs_recorded ON runner_runs (status, ended_at) WHERE recording_stored;
CREATE INDEX runner_runs_recorded_by_org ON runner_runs (org_id, ended_at) WHERE recording_stored;

-- When to look whether a run still needs the row, so that a sweep passes over those that recordings hold.
ALTER TABLE runner_checkpoints ADD COLUMN check_at BIGINT NOT NULL DEFAULT 0;
CREATE INDEX runner_checkpoints_to_check ON runner_checkpoints (check_at);
ALTER TABLE runner_saves ADD COLUMN check_at BIGINT NOT NULL DEFAULT 0;
CREATE INDEX runner_saves_to_check ON runner_saves (workspace_id, check_at) WHERE workspace_id IS NULL;
CREATE INDEX runner_saves_by_snapshot ON runner_saves (org_id, snapshot);
