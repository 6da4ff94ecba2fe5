-- +goose Up
ALTER TABLE runner_versions ADD COLUMN signature TEXT NOT NULL DEFAULT ''; -- JSON; empty for a version with no schema
