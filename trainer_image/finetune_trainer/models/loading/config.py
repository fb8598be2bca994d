"""Reads a model's config, which needs no torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import AutoConfig

from finetune_api.reasons import JobError, Reason, gist
from finetune_api.spec import JobSpec


@contextmanager
def as_invalid_model(spec: JobSpec) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, ImportError, KeyError, TypeError) as error:
        if "trust_remote_code" in str(error):
            problem = "comes with code of its own. Read that code, then set model.trustRemoteCode."
        else:
            cause = gist(str(error).strip().partition("\n")[0], 300)
            problem = f"is no causal language model that this image's transformers can build: {cause}"
        raise JobError(Reason.INVALID_MODEL, f"model.uri: {spec.model.uri} {problem}") from error


def load_config(spec: JobSpec, folder: Path) -> Any:
    with as_invalid_model(spec):
        return AutoConfig.from_pretrained(folder, trust_remote_code=spec.model.trust_remote_code)
