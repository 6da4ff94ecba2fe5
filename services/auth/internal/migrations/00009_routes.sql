-- +goose Up
CREATE TABLE auth_routes (
  org_id     TEXT NOT NULL REFERENCES auth_orgs (id),
  name       TEXT NOT NULL,
  models     TEXT NOT NULL, -- a "provider/model" on each line
  is_default BOOLEAN NOT NULL,
  PRIMARY KEY (org_id, name)
);

-- The provider may be one of the operator's, and so have no row in auth_providers.
CREATE TABLE auth_provider_limits (
  org_id              TEXT NOT NULL REFERENCES auth_orgs (id),
  provider            TEXT NOT NULL,
  requests_per_minute BIGINT NOT NULL,
  tokens_per_minute   BIGINT NOT NULL,
  concurrent_calls    BIGINT NOT NULL,
  PRIMARY KEY (org_id, provider)
);
