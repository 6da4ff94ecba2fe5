-- +goose Up
ALTER TABLE runner_runs ADD COLUMN tags BYTEA; -- a JSON object; NULL for none
