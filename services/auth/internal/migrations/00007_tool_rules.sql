-- +goose Up
CREATE TABLE auth_tool_rules (
  org_id      TEXT NOT NULL REFERENCES auth_orgs (id),
  tool        TEXT NOT NULL,
  workflow    TEXT NOT NULL, -- a slug; empty for all
  environment TEXT NOT NULL, -- a name or @base; empty for all
  effect      INTEGER NOT NULL, -- a trestle.auth.v1.ToolEffect
  updated_at  BIGINT NOT NULL,
  PRIMARY KEY (org_id, tool, workflow, environment)
);
