#!/bin/sh
# Gives the role the password in POSTGRES_PASSWORD_FILE, and then runs its
# arguments. The image itself sets a password only when it makes the database.
set -eu

if [ -s "$PGDATA/PG_VERSION" ]; then
  password=$(cat "$POSTGRES_PASSWORD_FILE")
  echo "ALTER ROLE trestle PASSWORD '$password'" |
    postgres --single -c exit_on_error=on -c log_min_error_statement=panic postgres >/dev/null
fi
exec "$@"
