#!/bin/sh
# Gives each back end a password in DIR/NAME/password: the one that its variable
# holds, else the one that it has, else a new one. Each directory is a volume that
# only the back end and its clients mount. They run as different users, so the
# files are readable by all.
set -eu
dir=$1
umask 022

# store replaces a file whole, so that a crash cannot leave half a password.
store() {
  printf '%s\n' "$2" > "$dir/$1.new"
  sync "$dir/$1.new"
  mv "$dir/$1.new" "$dir/$1"
}

choose() {
  name=$1 variable=$2 password=$3
  case $password in
    *[[:space:]\'\"\\:]*)
      echo "$variable has a space, a quote, a backslash or a colon. Use letters and digits, or remove it from .env to have one made." >&2
      exit 1
      ;;
  esac
  if [ -z "$password" ] && [ -s "$dir/$name/password" ]; then
    password=$(cat "$dir/$name/password")
  elif [ -z "$password" ]; then
    password=$(node --print 'crypto.randomBytes(24).toString("hex")')
  fi
  store "$name/password" "$password"
}

choose redis REDIS_PASSWORD "${REDIS_PASSWORD:-}"
choose vault VAULT_PASSWORD "${VAULT_PASSWORD:-}"
choose postgres POSTGRES_PASSWORD "${POSTGRES_PASSWORD:-}"
store postgres/pgpass "*:*:*:trestle:$password"
choose s3 S3_PASSWORD "${S3_PASSWORD:-}"
store s3/credentials "[default]
aws_access_key_id = trestle
aws_secret_access_key = $password"
