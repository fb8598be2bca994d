#!/usr/bin/env bash
# Installs the Gaudi image's Python and lock file for this machine's CPU, and prints that Python's path.
set -euo pipefail
source "$(dirname "$0")/common.sh"
python=$cache/python-3.12/bin/python3.12 venv=$cache/gaudi-check lock=$root/trainer_image/gaudi.lock

if ! cmp -s "$lock" "$venv/installed.lock"; then
  if python3.12 --version >/dev/null 2>&1; then
    python=python3.12
  elif [[ ! -x $python ]]; then
    client=$(conda_client) || fail "Install Python 3.12, which the Gaudi image has, or micromamba to fetch it."
    "$client" create --quiet --yes --prefix "$cache/python-3.12" --channel conda-forge python=3.12 >/dev/null
  fi
  say "Installing gaudi.lock into $venv, with the public build of its torch (several gigabytes)"
  "$root/.venv/bin/uv" venv --quiet --clear --no-python-downloads --python "$python" "$venv"
  "$root/.venv/bin/uv" pip install --quiet --no-cache --compile-bytecode --python "$venv" --requirement "$lock"
  cp "$lock" "$venv/installed.lock"
fi
echo "$venv/bin/python"
