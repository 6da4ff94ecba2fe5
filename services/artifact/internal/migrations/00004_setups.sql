-- +goose Up
-- The results of set-up commands, and the claims to make them. A row comes before its bytes, and goes after them.
CREATE TABLE artifact_setups (
  id        TEXT PRIMARY KEY,
  org_id    TEXT NOT NULL,
  pool      TEXT NOT NULL,
  setup_key TEXT NOT NULL,
  state     TEXT NOT NULL, -- claimed, stored or dropped
  run_id    TEXT NOT NULL,
  attempt   INTEGER NOT NULL,
  bytes     BIGINT NOT NULL, -- as charged to the quota
  digest    TEXT NOT NULL,
  failure   TEXT NOT NULL,
  due_at    BIGINT NOT NULL -- when it is dropped or, once dropped, erased
);
CREATE UNIQUE INDEX artifact_setups_by_key ON artifact_setups (org_id, pool, setup_key) WHERE state <> 'dropped';
CREATE INDEX artifact_setups_due ON artifact_setups (due_at);
