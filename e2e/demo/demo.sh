#!/usr/bin/env bash
# `make demo`: examples/quickstart.yaml, on a cluster of its own that is gone afterwards.
set -euo pipefail
source "$(dirname "$0")/../../scripts/common.sh"
cd "$root"
export CLUSTER_NAME=finetune-demo
python=.venv/bin/python

if ! flavour=$(e2e/cluster/cluster.sh flavour); then
  say "Training on this machine with \`finetune run\` instead"
  exec .venv/bin/finetune run examples/quickstart.yaml --claim models=runs
fi
if [[ $flavour == native ]]; then
  say "Downloading the model, since this cluster's pods have no route out"
  MODEL_FOLDER=$($python e2e/demo/download_model.py); export MODEL_FOLDER
fi
exec e2e/cluster/cluster.sh with e2e/demo/in-cluster.sh
