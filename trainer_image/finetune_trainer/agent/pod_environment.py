"""What the agent takes from its pod's environment, and what it changes there for every process that it starts."""

import os
from pathlib import Path

import certifi

from finetune_api.protocol import job_file

# The agent sets these for each rank. Any other process would take itself for one, and wait for its peers.
_FROM_THE_TRAINING_OPERATOR = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_TRUST_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")


def take_node_rank() -> int:
    if (rank := os.environ.pop("PET_NODE_RANK", None)) is not None:  # a PyTorchJob's pod
        for name in _FROM_THE_TRAINING_OPERATOR:
            os.environ.pop(name, None)
    return int(os.environ.get(job_file.NODE_RANK_VARIABLE) or rank or 0)


def trust_the_ca_bundle(config: Path, state: Path) -> None:
    """Beside the public authorities, since each of these variables replaces its library's whole list."""
    if (ours := config / job_file.CA_FILE).exists():
        both = state / job_file.CA_FILE
        both.write_text(f"{certifi.contents()}\n{ours.read_text()}")
        for name in _TRUST_VARIABLES:
            os.environ.setdefault(name, str(both))
