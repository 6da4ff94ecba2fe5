-- +goose Up
ALTER TABLE auth_keys ADD COLUMN expires_at BIGINT NOT NULL DEFAULT 0; -- 0 for never
ALTER TABLE auth_keys ADD COLUMN maker_id TEXT NOT NULL DEFAULT ''; -- a person, or empty

CREATE TABLE auth_sso (
  org_id    TEXT PRIMARY KEY REFERENCES auth_orgs (id),
  settings  BYTEA NOT NULL, -- a trestle.auth.v1.Sso
  secret_id TEXT NOT NULL -- names its client secret in the secret store
);

-- A person who is removed keeps their row, so that what they did keeps their name.
CREATE TABLE auth_people (
  id           TEXT PRIMARY KEY,
  org_id       TEXT NOT NULL REFERENCES auth_orgs (id),
  issuer       TEXT NOT NULL,
  subject      TEXT NOT NULL,
  email        TEXT NOT NULL,
  name         TEXT NOT NULL,
  group_names  TEXT NOT NULL, -- one on each line
  signed_in_at BIGINT NOT NULL,
  removed      BOOLEAN NOT NULL,
  UNIQUE (org_id, issuer, subject)
);
CREATE UNIQUE INDEX auth_people_by_email ON auth_people (org_id, email) WHERE NOT removed;

CREATE TABLE auth_person_sign_ins (
  id         TEXT PRIMARY KEY,
  hash       TEXT NOT NULL UNIQUE, -- SHA-256 of the token's code and challenge, in hex
  org_id     TEXT NOT NULL REFERENCES auth_orgs (id),
  person_id  TEXT NOT NULL REFERENCES auth_people (id),
  cli        BOOLEAN NOT NULL,
  created_at BIGINT NOT NULL,
  expires_at BIGINT NOT NULL
);
CREATE INDEX auth_person_sign_ins_by_org ON auth_person_sign_ins (org_id, id);
CREATE INDEX auth_person_sign_ins_by_person ON auth_person_sign_ins (person_id, expires_at);
