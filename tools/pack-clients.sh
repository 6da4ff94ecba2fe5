#!/usr/bin/env bash
# Builds the SDK's npm tarball and the Python client's wheel, and prints their names.
# It needs sdk/typescript's node_modules, and changes nothing in the checkout.
# Usage: pack-clients.sh DIR VERSION
set -euo pipefail

out=$(cd "$1" && pwd)
# An installer skips a version that it has already, so each build has its own, in a form that both take.
version=${2#v}
[[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] || version=0.0.0+$(printf %s "$2" | tr -cd '0-9A-Za-z' | tr 'A-Z' 'a-z')
cd "$(dirname "$0")/.."
root=$PWD
tools/install-python.sh
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

mkdir "$stage/npm" "$stage/python"
cp -R LICENSE sdk/typescript/{README.md,package.json} "$stage/npm"
cp -R LICENSE sdk/python/{README.md,src} "$stage/python"
sed "s/^version = .*/version = \"$version\"/" sdk/python/pyproject.toml >"$stage/python/pyproject.toml"

cd "$stage/npm"
# `make lint` checks the types.
"$root/sdk/typescript/node_modules/.bin/tsc" -p "$root/sdk/typescript/tsconfig.build.json" --noCheck --outDir dist >&2
npm pkg set "version=$version"
npm pack --ignore-scripts --silent --pack-destination "$out"

cd "$stage/python"
"$root/.tools/python/bin/python" -m hatchling build --target wheel >&2
cp dist/*.whl "$out"
basename dist/*.whl
