#!/usr/bin/env bash
# Writes the lock files from pyproject.toml. Versions already locked stay; pass --upgrade to move them.
set -euo pipefail
cd "$(dirname "$0")/.."
torch=$(sed -n 's/^ARG TORCH_VERSION=//p' trainer_image/Dockerfile)
gaudi_torch=$(sed -n 's/^ARG GAUDI_BASE=.*pytorch-installer-\([0-9.]*\).*/\1/p' trainer_image/Dockerfile.gaudi)

lock() {  # output file, then uv's arguments
  local output=$1; shift
  uv pip compile --quiet --no-header --no-annotate --python-version "${python:-3.11}" \
    --python-platform x86_64-manylinux_2_28 --output-file "$output" "$@"
}
extra() {
  python -c 'import sys, tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"][sys.argv[1]], sep="\n")' "$1"
}
trainer_requirements() {
  extra trainer
  echo "torch==$torch"
}

trainer_requirements | lock trainer_image/cuda.lock - "$@"
grep -vE '^(nvidia-|cuda-|triton==)' trainer_image/cuda.lock >trainer_image/cpu.lock
extra cuda | lock trainer_image/kernels.lock - --constraint trainer_image/cuda.lock "$@"
# The image has torch by then, and the one for CUDA 12 must not get the libraries of CUDA 13.
kernels=$(grep -vxFf trainer_image/cuda.lock trainer_image/kernels.lock); echo "$kernels" >trainer_image/kernels.lock
# Habana's image brings Python, torch and torchvision.
# All else is as in the cpu image, whose prepare step writes what this one reads.
trainer_requirements | sed "s/^torch[=>].*/torch==$gaudi_torch/; s/^torchvision.*/torchvision/" |
  python=3.12 lock trainer_image/gaudi.lock - --constraint <(grep -vE '^(torch|torchvision|setuptools)==' trainer_image/cpu.lock) "$@"
sed -i.all -E '/^(nvidia-|cuda-|triton==)/d' trainer_image/gaudi.lock && rm trainer_image/gaudi.lock.all
lock operator/requirements.lock pyproject.toml --constraint trainer_image/cuda.lock "$@"
lock requirements-dev.lock pyproject.toml --group dev \
  --constraint trainer_image/cuda.lock --constraint operator/requirements.lock "$@"
lock tests/support/servers.lock --group servers "$@"
