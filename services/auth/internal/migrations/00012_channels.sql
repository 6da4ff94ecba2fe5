-- +goose Up
-- What may be shown of each channel. All of its settings are one value in the secret store.
CREATE TABLE auth_channels (
  org_id     TEXT NOT NULL REFERENCES auth_orgs (id),
  name       TEXT NOT NULL, -- slack or email
  server     TEXT NOT NULL,
  sender     TEXT NOT NULL,
  username   TEXT NOT NULL,
  updated_at BIGINT NOT NULL,
  PRIMARY KEY (org_id, name)
);
