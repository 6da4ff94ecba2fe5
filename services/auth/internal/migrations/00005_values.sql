-- +goose Up
-- Where each secret value lies in the secret store. One that has no row here lies at its name.
CREATE TABLE auth_values (
  name     TEXT PRIMARY KEY,
  location TEXT NOT NULL
);

-- Locations in the secret store that nothing uses, and that are still to be deleted.
CREATE TABLE auth_value_outbox (
  location     TEXT PRIMARY KEY,
  delete_after BIGINT NOT NULL, -- 0 once it can no longer be put to use
  owner        TEXT -- of a replaced value: what takes it along when it is deleted
);
CREATE INDEX auth_value_outbox_owner ON auth_value_outbox (owner);
