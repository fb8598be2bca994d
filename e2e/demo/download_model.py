"""Downloads the named model, or the quickstart's, for pods that have no route out, and prints its folder."""

import os
import sys

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from huggingface_hub import snapshot_download

name = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct"
print(snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
