-- +goose Up
ALTER TABLE runner_journal ADD COLUMN sealed BYTEA; -- encrypted by the worker; NULL for none
ALTER TABLE runner_runs ADD COLUMN journal_sealed BOOLEAN NOT NULL DEFAULT FALSE; -- some record may have a sealed part
CREATE INDEX runner_runs_with_sealed_records ON runner_runs (ended_at) WHERE journal_sealed;
