-- +goose Up
ALTER TABLE runner_runs ADD COLUMN troubles BYTEA; -- trestle.runner.v1.Troubles; NULL for none
