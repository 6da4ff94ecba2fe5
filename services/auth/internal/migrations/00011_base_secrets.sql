-- +goose Up
ALTER TABLE auth_environments ADD COLUMN no_base_secrets BOOLEAN NOT NULL DEFAULT FALSE;
