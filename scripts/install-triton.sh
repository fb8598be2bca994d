#!/usr/bin/env bash
# Installs Triton and the CUDA images' kernels for the tests that compile them, and prints their folder.
# They stay out of .venv, since other libraries behave differently once they find Triton.
set -euo pipefail
source "$(dirname "$0")/common.sh"
folder=$cache/triton
pins=$(grep '^triton==' "$root/trainer_image/cuda.lock"; cat "$root/trainer_image/kernels.lock")
mkdir -p "$cache"; exec 9>"$cache/triton.lock"; flock 9

if [[ $pins != "$(cat "$folder/installed.lock" 2>/dev/null)" ]]; then
  say "Installing Triton, Liger and fla with pip into $folder"
  rm -rf "$folder"
  "$root/.venv/bin/python" -m pip install -qq --disable-pip-version-check --no-compile --no-deps --timeout 180 \
    --target "$folder" $pins >&2
  echo "$pins" >"$folder/installed.lock"
fi
echo "$folder"
