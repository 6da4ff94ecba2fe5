#!/usr/bin/env bash
# Builds an archive of trestle for each OS/ARCH, the clients' packages, and their checksums.
# Usage: release.sh DIR VERSION OS/ARCH...
set -euo pipefail

fail() { echo "release: $*" >&2; exit 1; }

(($# >= 3)) || fail 'there is no version or no platform; try `make release VERSION=v1.2.3 PLATFORMS=linux/amd64`'
out=$1 version=$2
shift 2
[[ $version =~ ^[0-9A-Za-z][0-9A-Za-z.+-]*$ ]] || fail "VERSION is '$version'; set it to one such as v1.2.3"
for platform; do
  [[ $platform =~ ^(linux|darwin)/(amd64|arm64)$ ]] || fail "there is no release for '$platform'; PLATFORMS takes linux or darwin, a slash, and amd64 or arm64"
done

mkdir -p "$out"
out=$(cd "$out" && pwd)
cd "$(dirname "$0")/.."
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# Without this, root would unpack files that belong to the builder's user ID.
owner=(--uid 0 --gid 0)
[[ $(tar --version) != *GNU* ]] || owner=(--owner=0 --group=0)
sum=(shasum -a 256)
! command -v sha256sum >/dev/null || sum=(sha256sum)

archives=()
for platform; do
  name=trestle_${version}_${platform/\//_}
  mkdir -p "$stage/$name"
  # GOWORK=off gives the dependencies that `go install` would. TRIMPATH=false shares the cache of ordinary builds.
  GOWORK=off CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} go build -tags grpcnotrace -trimpath="${TRIMPATH:-true}" \
    -ldflags "-s -w -X github.com/trestle-run/trestle/internal/platform/version.stamped=$version" -o "$stage/$name/trestle" ./cmd/trestle
  cp -R LICENSE README.md CHANGELOG.md docs "$stage/$name"
  COPYFILE_DISABLE=1 tar -C "$stage" "${owner[@]}" --numeric-owner -czf "$out/$name.tar.gz" "$name"
  archives+=("$name.tar.gz")
done
clients=$(tools/pack-clients.sh "$out" "$version")
while read -r name; do archives+=("$name"); done <<<"$clients"
cd "$out"
"${sum[@]}" "${archives[@]}" | tee "trestle_${version}_checksums.txt"
