#!/usr/bin/env bash
# Installs what generates, checks and packs the Python client into .tools/python, unless that is up to date.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p .tools
env=$(cd .tools && pwd -P)/python
wanted=sdk/python/requirements-dev.txt

if cmp -s "$wanted" "$env/installed.txt"; then exit; fi
echo "installing $wanted into .tools/python" >&2
python3 -m venv "$env" || { echo 'The Python client needs Python 3.11 or later, with its venv module.' >&2; exit 1; }
"$env/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$wanted"
cp "$wanted" "$env/installed.txt"
