-- +goose Up
ALTER TABLE runner_runs ADD COLUMN variant BYTEA; -- trestle.runner.v1.Variant; NULL for an ordinary run
ALTER TABLE runner_runs ADD COLUMN parked_program BOOLEAN NOT NULL DEFAULT FALSE; -- until its next claim
