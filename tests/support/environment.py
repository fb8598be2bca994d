"""Keeps tests away from the network and from the developer's credentials, and finds their public inputs."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_XET": "1",
}
_BEFORE_ISOLATION = dict(os.environ)


def isolate(home):
    os.environ.update(QUIET, HF_HOME=str(home), HF_ENDPOINT="http://127.0.0.1:9", HF_HUB_DISABLE_PROGRESS_BARS="1")
    os.environ.pop("HF_TOKEN", None)


def real_model(*name):
    """The folder of that model, or of SmolLM2-135M-Instruct. Its download is the one request to leave this machine."""
    command = [sys.executable, ROOT / "e2e/demo/download_model.py", *name]
    return Path(subprocess.check_output(command, env=_BEFORE_ISOLATION | QUIET, text=True).strip())


def public_data(name):
    """Public data sets are not a part of the project. FINETUNE_TEST_DATA names a folder that has them."""
    import pytest  # only here, since `make gpu-check` runs where the trainer's packages alone are installed

    path = Path(os.environ.get("FINETUNE_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"{name} is not at hand; set FINETUNE_TEST_DATA to a folder that has it")
    return path
