#!/usr/bin/env bash
# A two-node cluster for the demo and the end-to-end tests: kind where a Docker engine answers, else native.sh.
#
#   cluster.sh flavour              prints kind or native; fails, saying why, where neither can run
#   cluster.sh up | load | down     start it; build and load the images; remove it
#   cluster.sh build                only install its programs and build the images, which makes `load` quick
#   cluster.sh load-release COMMIT  build and load the images of an earlier release, to upgrade from
#   cluster.sh in COMMAND...        run a command that can reach it
#   cluster.sh with COMMAND...      up, load, in and, whatever happens, down. With CLUSTER_IMAGES empty it loads nothing,
#                                   and with CLUSTER_RELEASE it also loads that release
#
# A command run `in` it gets KUBECONFIG, CLUSTER_FLAVOUR, CLUSTER_VOLUMES (a folder that every node sees at the same
# path) and, on the native cluster, CLUSTER_HOST (the address at which pods reach the command's servers).
set -euo pipefail
source "$(dirname "$0")/../../scripts/common.sh"
name=${CLUSTER_NAME:-finetune}
# Short, since socket paths below it are limited to 108 bytes.
home=/var/tmp/$name-cluster
native=$root/e2e/cluster/native.sh

flavour() {
  if docker_answers; then echo kind; return; fi
  local lacks=""
  [[ $(id -u) == 0 ]] || lacks+=" root,"
  [[ -d /sys/fs/cgroup/memory ]] || lacks+=" cgroup v1,"
  has apt-get || lacks+=" apt-get,"
  [[ -x $K8S/bin/kubelet ]] || conda_client >/dev/null || lacks+=" micromamba,"
  unshare --net --mount --cgroup true 2>/dev/null || lacks+=" the right to make namespaces,"
  [[ -z $lacks ]] || fail "No cluster can run here: no Docker engine answers, and one without Docker needs${lacks%,}."
  echo native
}

up() {
  local chosen; chosen=$(flavour)
  "$root/scripts/install-tools.sh" "$chosen"
  say "Starting a two-node Kubernetes cluster ($chosen) in $home"
  mkdir -p "$home/volumes"; echo "$chosen" >"$home/flavour"
  if [[ $chosen == native ]]; then
    "$native" up "$home/k8s"; "$native" second-node "$home/k8s"
    return
  fi
  local mounts="extraMounts: [{hostPath: $home/volumes, containerPath: $home/volumes}]"
  kind create cluster --name "$name" --kubeconfig "$home/kubeconfig" --wait 2m --config - <<EOF
{apiVersion: kind.x-k8s.io/v1alpha4, kind: Cluster, nodes: [{role: control-plane, $mounts}, {role: worker, $mounts}]}
EOF
  inside kubectl taint node "$name-control-plane" node-role.kubernetes.io/control-plane-
}

build() {
  local chosen; chosen=$(flavour)
  "$root/scripts/install-tools.sh" "$chosen"
  [[ $chosen == kind ]] || export BASE=${BASE:-debootstrap}
  "$root/scripts/build-images.sh" build localhost operator cpu
}

load() {
  export ARCHIVES=$home/archives; rm -rf "$ARCHIVES"; mkdir "$ARCHIVES"
  [[ $(<"$home/flavour") == kind ]] || export BASE=${BASE:-debootstrap}
  "$root/scripts/build-images.sh" save localhost "$@"
  say "Loading the images into both nodes"
  for archive in "$ARCHIVES"/*.tar; do
    if [[ $(<"$home/flavour") == kind ]]; then
      kind load image-archive --name "$name" "$archive"
    else
      printf '%s\n' node1 node2 | xargs -P 2 -I NODE \
        "$native" in "$home/k8s" ctr --address "$home/k8s/NODE/containerd.sock" images import "$archive" >/dev/null
    fi
  done
  rm -rf "$ARCHIVES"
}

# By the release's own scripts, so its images have its version as their tag. The native cluster has no route out, so a
# test cannot build them itself. It finds the release's files beside CLUSTER_VOLUMES.
load_release() {
  git -C "$root" cat-file -e "$1^{commit}" 2>/dev/null || { say "This clone lacks the release $1"; return; }
  rm -rf "$home/release"; mkdir "$home/release"
  git -C "$root" archive "$1" | tar -x -C "$home/release"
  "$home/release/e2e/cluster/cluster.sh" load
}

inside() {
  [[ -e $home/flavour ]] || fail "No cluster is up: run cluster.sh up."
  export CLUSTER_VOLUMES=$home/volumes CLUSTER_FLAVOUR; CLUSTER_FLAVOUR=$(<"$home/flavour")
  if [[ $CLUSTER_FLAVOUR == kind ]]; then
    KUBECONFIG=$home/kubeconfig "$@"
  else
    CLUSTER_HOST=10.244.0.1 "$native" in "$home/k8s" env PATH="$PATH" "$@"
  fi
}

down() {
  [[ -e $home/flavour ]] || return 0
  say "Removing the cluster"
  if [[ $(<"$home/flavour") == kind ]]; then
    # The pods' files belong to their user id, which only a node can act for.
    docker exec "$name-worker" find "$home/volumes" -mindepth 1 -delete || true
    kind delete cluster --name "$name" --kubeconfig "$home/kubeconfig"
  elif [[ -e $home/k8s/cgroups ]]; then
    "$native" down "$home/k8s"
  fi
  rm -rf "$home"
}

verb=${1:-}; shift || true
case $verb in
  flavour | build | up | down) "$verb" ;;
  load) if (($#)); then load "$@"; else load operator cpu; fi ;;
  load-release) load_release "$1" ;;
  in) inside "$@" ;;
  with) down; trap down EXIT; trap 'exit 1' INT TERM; up; [[ -z ${CLUSTER_IMAGES-all} ]] || load operator cpu
    [[ -z ${CLUSTER_RELEASE:-} ]] || load_release "$CLUSTER_RELEASE"; inside "$@" ;;
  *) fail "usage: cluster.sh flavour | build | up | load | load-release COMMIT | down | in COMMAND... | with COMMAND..." ;;
esac
