-- +goose Up
-- A reset or a rollback has discarded the saves of the runs that started at or before this time.
-- It replaces discard_before, which older runners still read during an upgrade.
ALTER TABLE runner_workspaces ADD COLUMN discard_started_by BIGINT NOT NULL DEFAULT 0;
