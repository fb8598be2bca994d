#!/usr/bin/env bash
# install-tools.sh clients | kind | native: installs what is missing of that set, and says so.
set -euo pipefail
source "$(dirname "$0")/common.sh"

from_conda() {
  local client verb=create
  client=$(conda_client) || fail "Install micromamba, which fetches $*, or put those programs on PATH."
  [[ ! -d $K8S/conda-meta ]] || verb=install
  say "Installing $* from conda-forge into $K8S"
  "$client" $verb --quiet --yes --prefix "$K8S" --channel conda-forge "$@" >/dev/null
}

from_debian() {
  local missing=()
  for package; do
    [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]} with apt-get"
  apt_in_turn update -qq
  DEBIAN_FRONTEND=noninteractive apt_in_turn install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

clients() { { has kubectl && has helm; } || from_conda kubernetes-client=1.34.3 kubernetes-helm; }

case $1 in
  clients) clients ;;
  kind)
    clients
    has kind || from_conda kubernetes-kind ;;
  native)
    [[ -x $K8S/bin/kubelet ]] ||
      from_conda kubernetes-{server,node,client}=1.34.3 etcd coredns kubernetes-helm
    from_debian containerd runc containernetworking-plugins iptables conntrack iproute2 procps \
      busybox-static buildah debootstrap ;;
  *) fail "usage: install-tools.sh clients | kind | native" ;;
esac
