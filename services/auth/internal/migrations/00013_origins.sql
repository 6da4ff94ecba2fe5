-- +goose Up
CREATE TABLE auth_origins (
  origin TEXT NOT NULL, -- as a browser writes it; first, since a preflight names no org
  org_id TEXT NOT NULL REFERENCES auth_orgs (id),
  PRIMARY KEY (origin, org_id)
);
