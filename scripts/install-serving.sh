#!/usr/bin/env bash
# Installs what delivered models are tried in, and prints the folders that hold Ollama, llama.cpp and with-transformers-4.
set -euo pipefail
source "$(dirname "$0")/common.sh"
ollama=$cache/ollama-0.24.0 older=$cache/transformers-4.57.6
mkdir -p "$cache"; exec 9>"$cache/serving.lock"; flock 9

if [[ ! -x $ollama/bin/ollama ]]; then
  client=$(conda_client) || fail "Install micromamba, which fetches Ollama for the check."
  say "Installing Ollama from conda-forge into $ollama"
  "$client" create --quiet --yes --prefix "$ollama" --channel conda-forge 'ollama=0.24.0=cpu*' >/dev/null
fi
llama=$("$root/.venv/bin/python" -P "$root/trainer_image/finetune_trainer/export/programs.py")
if [[ ! -x $older/bin/with-transformers-4 ]]; then
  say "Installing transformers 4.57 with pip into $older"
  # These come before the project's own packages, so that torch is not installed twice.
  "$root/.venv/bin/pip" install -qq --disable-pip-version-check --no-compile --no-deps --timeout 180 --upgrade \
    --target "$older/packages" transformers==4.57.6 tokenizers==0.22.2 huggingface-hub==0.36.2 >&2
  mkdir -p "$older/bin"
  printf '#!/usr/bin/env bash\nPYTHONPATH=%q exec "$@"\n' "$older/packages" >"$older/bin/with-transformers-4"
  chmod +x "$older/bin/with-transformers-4"
fi
echo "$llama:$ollama/bin:$older/bin"
