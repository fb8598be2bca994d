#!/usr/bin/env bash
# Installs the servers and the checkers that the tests run, and prints the folders of their programs.
set -euo pipefail
source "$(dirname "$0")/common.sh"
minio=$cache/minio azurite=$cache/azurite-3.37.0 python_servers=$cache/python-servers
checkers=$cache/checkers prometheus=$cache/prometheus registry=$cache/registry
lock=$root/tests/support/servers.lock
# Two installs at once would leave a folder that looks whole and is not.
mkdir -p "$cache"; exec 9>"$cache/servers.lock"; flock 9

if [[ ! -x $minio/bin/minio ]]; then
  client=$(conda_client) || fail "Install micromamba, which fetches MinIO for the tests."
  say "Installing MinIO from conda-forge into $minio"
  "$client" create --quiet --yes --prefix "$minio" --channel conda-forge minio-server >/dev/null
fi
if [[ ! -x $azurite/node_modules/.bin/azurite-blob ]]; then
  has npm || fail "Install Node.js and npm, which fetch Azurite for the tests."
  say "Installing Azurite with npm into $azurite"
  npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$azurite" azurite@3.37.0 >&2
fi
if ! cmp -s "$lock" "$python_servers/installed.lock"; then
  say "Installing MLflow's server and a GCS emulator with pip into $python_servers"
  "$root/.venv/bin/python" -m venv --clear "$python_servers"
  "$python_servers/bin/pip" install -qq --disable-pip-version-check --no-compile --no-deps --timeout 180 -r "$lock" >&2
  cp "$lock" "$python_servers/installed.lock"
fi
if [[ ! -x $checkers/bin/actionlint ]]; then
  client=$(conda_client) || fail "Install micromamba, which fetches Lua, Helm and actionlint for the tests."
  say "Installing Lua 5.1, Helm and actionlint from conda-forge into $checkers"
  "$client" create --quiet --yes --prefix "$checkers" --channel conda-forge lua=5.1 kubernetes-helm actionlint >/dev/null
fi
unpack() {  # folder, then Debian's packages. Installing them would start their servers
  local folder=$1; shift
  has apt-get || fail "Put the programs of these packages on PATH: $*"
  say "Unpacking Debian's $* into $folder"
  mkdir -p "$folder"
  (
    cd "$folder"
    [[ $(id -u) != 0 ]] || apt_in_turn update -qq
    apt_in_turn download -qq -o APT::Sandbox::User="$(id -un)" "$@" $([[ $1 != prometheus ]] || apt-cache pkgnames promtool)
    for package in *.deb; do dpkg --extract "$package" . && rm "$package"; done
  ) >&2
}
[[ -x $prometheus/usr/bin/promtool ]] || { has prometheus && has promtool; } || unpack "$prometheus" prometheus
[[ -x $registry/usr/bin/docker-registry ]] || unpack "$registry" docker-registry busybox-static
echo "$checkers/bin:$prometheus/usr/bin:$registry/usr/bin:$registry/bin:$minio/bin:$azurite/node_modules/.bin:$python_servers/bin"
