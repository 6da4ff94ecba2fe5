-- +goose Up
ALTER TABLE auth_providers ADD COLUMN workspace_id TEXT NOT NULL DEFAULT '';
