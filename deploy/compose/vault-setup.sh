#!/bin/sh
# Gives the auth service its engines, and an AppRole whose secret ID is in
# VAULT_PASSWORD_FILE. It can be run again, and then only the new password works.
set -eu
password=$(cat "$VAULT_PASSWORD_FILE")

vault read sys/mounts/secret >/dev/null 2>&1 || vault secrets enable -path=secret kv-v2
vault read sys/mounts/transit >/dev/null 2>&1 || vault secrets enable transit
vault read sys/auth/approle >/dev/null 2>&1 || vault auth enable approle
# The auth service retries, and would lock itself out while its role is being made.
vault auth tune -user-lockout-disable=true approle
vault policy write trestle "$(dirname "$0")/vault-policy.hcl"

role=auth/approle/role/trestle
vault delete $role
vault write $role role_id=trestle token_policies=trestle token_ttl=1h token_max_ttl=24h
printf %s "$password" | vault write $role/custom-secret-id secret_id=- >/dev/null
