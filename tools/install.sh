#!/usr/bin/env bash
# Installs those of the named programs that PATH lacks, from conda-forge, and
# links them into .tools/bin.
set -euo pipefail
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools

package() {
  case $1 in
    buf) echo buf=1.66.0 ;;
    bwrap) echo bubblewrap=0.11.1 ;;
    docker-compose) echo docker-compose=5.5.1 ;;
    golangci-lint) echo golangci-lint=2.12.2 ;;
    grpcurl) echo grpcurl=1.9.3 ;;
    llama-server) echo llama.cpp=9222 ;;
    postgres) echo postgresql=18.6 ;;
    protoc) echo libprotobuf=7.35.1 ;;
    redis-server) echo redis-server=8.8.0 ;;
    vault) echo vault=2.0.1 ;;
    weed) echo seaweedfs=4.09 ;; # 4.18 holds up writes for its first 15 s.
    *) echo "no package is known for $1; add it to $0" >&2; return 1 ;;
  esac
}

# The system's own copy counts. One that we linked may be of an older pin.
provided() {
  local path
  if path=$(command -v "$1") && [[ ! $path -ef $tools/bin/$1 ]]; then return; fi
  case $1 in
    bwrap) [[ $(uname) != Linux ]] ;;
    postgres) compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null ;;
    *) false ;;
  esac
}

for program in "$@"; do
  pin=$(package "$program")
  prefix=$tools/conda/${pin/=/-}
  if provided "$program" || [[ $tools/bin/$program -ef $prefix/bin/$program ]]; then continue; fi
  if ! command -v micromamba >/dev/null; then
    echo "$program is not on PATH, nor is micromamba, which would install it." >&2
    echo "Install ${pin/=/ } yourself, or get micromamba (\`brew install micromamba\`, or see" >&2
    echo "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html) and try again." >&2
    exit 1
  fi
  echo "installing ${pin/=/ } into .tools/" >&2
  rm -rf "$prefix" # What an interrupted install left.
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$pin"
  mkdir -p "$tools/bin"
  ln -sf "$prefix/bin/$program" "$tools/bin/$program"
done
