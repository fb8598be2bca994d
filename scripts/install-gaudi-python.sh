#!/usr/bin/env bash
# Trains on this machine's CPU under the Gaudi image's Python and lock file. Needs uv and pytest on PATH.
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
  uv venv --quiet --clear --no-python-downloads --python "$python" "$venv"
  uv pip install --quiet --no-cache --python "$venv" --requirement "$lock"
  cp "$lock" "$venv/installed.lock"
fi
unset PYTHONDONTWRITEBYTECODE  # uv compiles nothing, so every rank would compile torch anew
cd "$root"
FINETUNE_GAUDI_PYTHON=$venv/bin/python pytest -q tests/trainer/devices/test_gaudi_lock.py "$@"
