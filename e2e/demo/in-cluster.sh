#!/usr/bin/env bash
# The demo's steps inside its cluster. Apart from the volume and the mirror, they are a user's.
set -euo pipefail
source "$(dirname "$0")/../../scripts/common.sh"
cd "$root"
python=.venv/bin/python
background=() values=()
trap '((${#background[@]} == 0)) || kill "${background[@]}" 2>/dev/null || true' EXIT
show() { echo "\$ $*" >&2; "$@"; }

mkdir -m 777 "$CLUSTER_VOLUMES/models"
kubectl apply -f - >/dev/null <<EOF
apiVersion: v1
kind: PersistentVolume
metadata: {name: models}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 2Gi}
  claimRef: {namespace: default, name: models}
  storageClassName: "$(kubectl get storageclass -o 'jsonpath={.items[*].metadata.name}')"
  hostPath: {path: $CLUSTER_VOLUMES/models}
EOF
if [[ $CLUSTER_FLAVOUR == native ]]; then
  mkdir -p "$CLUSTER_VOLUMES/hub/models/HuggingFaceTB"
  ln -s "$MODEL_FOLDER" "$CLUSTER_VOLUMES/hub/models/HuggingFaceTB/SmolLM2-135M-Instruct"
  $python tests/support/hub_stand_in.py "$CLUSTER_VOLUMES/hub" "$CLUSTER_HOST" 8080 &
  background+=($!) values=(--set "hubEndpoint=http://$CLUSTER_HOST:8080")
fi

show helm install finetune charts/finetune-operator --namespace finetune --create-namespace --wait "${values[@]}" >/dev/null
show kubectl apply -f examples/quickstart.yaml
PATH="$PATH:$root/.venv/bin" show kubectl finetune watch quickstart

mkdir -p runs; cp -r "$CLUSTER_VOLUMES/models/." runs/
echo; say "The run folder is copied. Open $(echo runs/tickets/*/report.html) in a browser"
