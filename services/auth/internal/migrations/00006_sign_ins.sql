-- +goose Up
-- A sign-in stands for a key until it expires or is ended, or the key is revoked.
CREATE TABLE auth_sign_ins (
  hash       TEXT PRIMARY KEY, -- SHA-256 of the token, in hex
  key_id     TEXT NOT NULL REFERENCES auth_keys (id) ON DELETE CASCADE,
  expires_at BIGINT NOT NULL
);
CREATE INDEX auth_sign_ins_by_key ON auth_sign_ins (key_id, expires_at);
