#!/usr/bin/env bash
# Installs those of the named programs that PATH lacks, from the system's own
# packages. conda-forge has no Chromium, and a C compiler must fit the system's libraries.
set -euo pipefail

packages() {
  case $1 in
    chromium | xterm) echo "$1 fonts-dejavu-core" ;;
    gcc) echo gcc libc6-dev ;;
    Xvfb) echo xvfb ;;
    *) echo "$1" ;;
  esac
}

present() {
  case $1 in
    python3-venv) /usr/bin/python3 -c 'import ensurepip' 2>/dev/null ;; # A sandbox shows only the system's Python.
    *) command -v "$1" >/dev/null ;;
  esac
}

missing=()
for program in "$@"; do
  if ! present "$program"; then
    read -ra more <<<"$(packages "$program")"
    missing+=("${more[@]}")
  fi
done
((${#missing[@]})) || exit 0

if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
  echo "This needs more programs. Install these, and try again:" >&2
  echo "  sudo apt install ${missing[*]}" >&2
  exit 1
fi
echo "installing ${missing[*]}" >&2
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
