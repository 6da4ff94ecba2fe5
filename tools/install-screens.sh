#!/usr/bin/env bash
# Installs what the tests of browsers and desktops need and PATH lacks. These come
# from the system's own packages, as conda-forge has no Chromium.
set -euo pipefail

missing=()
for program in chromium Xvfb openbox xterm; do
  command -v "$program" >/dev/null || missing+=("$(tr X x <<<"$program")")
done
((${#missing[@]})) || exit 0
missing+=(fonts-dejavu-core)

if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
  echo "Browsers and desktops need more programs. Install these, and try again:" >&2
  echo "  sudo apt install ${missing[*]}" >&2
  exit 1
fi
echo "installing ${missing[*]}" >&2
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
