#!/usr/bin/env bash
# Writes the lock files from pyproject.toml. Versions already locked stay; pass --upgrade to move them.
set -euo pipefail
cd "$(dirname "$0")/.."
torch=2.13.0

lock() {  # output file, then uv's arguments
  local output=$1; shift
  uv pip compile --quiet --no-header --no-annotate --python-version 3.11 --python-platform x86_64-manylinux_2_28 \
    --output-file "$output" "$@"
}
trainer_requirements() {
  python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["trainer"], sep="\n")'
  echo "torch==$torch"
}

trainer_requirements | lock trainer_image/cuda.lock - "$@"
grep -vE '^(nvidia-|cuda-|triton==)' trainer_image/cuda.lock >trainer_image/cpu.lock
lock operator/requirements.lock pyproject.toml --constraint trainer_image/cuda.lock "$@"
lock requirements-dev.lock pyproject.toml --group dev \
  --constraint trainer_image/cuda.lock --constraint operator/requirements.lock "$@"
lock tests/support/servers.lock --group servers "$@"
