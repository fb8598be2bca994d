#!/usr/bin/env bash
# Installs what delivered models are tried in, and prints the folders that hold Ollama, llama.cpp and with-transformers-4.
set -euo pipefail
source "$(dirname "$0")/common.sh"
ollama=$cache/ollama-0.24.0 llama=$cache/llama.cpp-8646 older=$cache/transformers-4.57.6
mkdir -p "$cache"; exec 9>"$cache/serving.lock"; flock 9

if [[ ! -x $ollama/bin/ollama ]]; then
  client=$(conda_client) || fail "Install micromamba, which fetches Ollama for the check."
  say "Installing Ollama from conda-forge into $ollama"
  "$client" create --quiet --yes --prefix "$ollama" --channel conda-forge 'ollama=0.24.0=cpu*' >/dev/null
fi
if [[ ! -d $llama/packages/gguf ]]; then
  client=$(conda_client) || fail "Install micromamba, which fetches llama.cpp for the check."
  say "Installing llama.cpp from conda-forge into $llama"
  "$client" create --quiet --yes --prefix "$llama" --channel conda-forge 'llama.cpp=8646=cpu*' >/dev/null
  "$root/.venv/bin/pip" install -qq --disable-pip-version-check --no-compile --no-deps --timeout 180 \
    --target "$llama/packages" gguf==0.19.0 sentencepiece==0.2.3 >&2
fi
if [[ ! -x $older/bin/with-transformers-4 ]]; then
  say "Installing transformers 4.57 with pip into $older"
  # These come before the project's own packages, so that torch is not installed twice.
  "$root/.venv/bin/pip" install -qq --disable-pip-version-check --no-compile --no-deps --timeout 180 --upgrade \
    --target "$older/packages" transformers==4.57.6 tokenizers==0.22.2 huggingface-hub==0.36.2 >&2
  mkdir -p "$older/bin"
  printf '#!/usr/bin/env bash\nPYTHONPATH=%q exec "$@"\n' "$older/packages" >"$older/bin/with-transformers-4"
  chmod +x "$older/bin/with-transformers-4"
fi
echo "$llama/bin:$ollama/bin:$older/bin"
