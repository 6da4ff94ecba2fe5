-- +goose Up
ALTER TABLE runner_runs ADD COLUMN variant BYTEA; -- trestle.runner.v1.Variant; NULL for an ordinary run
