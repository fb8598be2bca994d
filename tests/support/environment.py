"""Keeps every library that a test loads away from the network and from the developer's own credentials."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_XET": "1",
}


def isolate(home):
    os.environ.update(QUIET, HF_HOME=str(home), HF_ENDPOINT="http://127.0.0.1:9", HF_HUB_DISABLE_PROGRESS_BARS="1")
    os.environ.pop("HF_TOKEN", None)


def public_data(name):
    """Public data sets are not a part of the project. FINETUNE_TEST_DATA names a folder that has them."""
    import pytest  # only here, since `make gpu-check` runs where the trainer's packages alone are installed

    path = Path(os.environ.get("FINETUNE_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"{name} is not at hand; set FINETUNE_TEST_DATA to a folder that has it")
    return path
