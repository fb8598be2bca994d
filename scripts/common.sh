# Sourced by the scripts that install tools, build images and run clusters.
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
cache=${FINETUNE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/finetune-operator}
export K8S=$cache/kubernetes-1.34.3
export PATH=$K8S/bin:$PATH:/usr/sbin:/sbin

say() { echo "==> $*" >&2; }
fail() { echo "$*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }
docker_answers() { has docker && timeout 10 docker info >/dev/null 2>&1; }
# `make test` installs in two lanes, and apt-get fails rather than wait for another.
apt_in_turn() { mkdir -p "$cache"; flock "$cache/apt.lock" apt-get "$@"; }
conda_client() { command -v micromamba || command -v mamba || command -v conda; }
