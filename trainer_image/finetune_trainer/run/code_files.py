"""The Python files of a job's rewards and scorers. The run keeps a copy, so that every attempt scores alike."""

import hashlib
from pathlib import Path

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.methods import Grpo
from finetune_api.spec.uris import unsigned
from finetune_trainer.stores.locations import describe_absence, open_store

_MAX_FILE_BYTES = 2**20
REWARDS_FOLDER = "rewards"  # in the prepared folder


def read_rewards(job: JobFile) -> dict[str, bytes]:
    """The files of the reward functions and the tools."""
    return read_code(job, job.spec.grpo.code_uris if job.spec.grpo else {})


def kept_rewards(grpo: Grpo, prepared: Path) -> dict[str, Path]:
    """The run's copy of each, by its URI."""
    uris = dict.fromkeys(grpo.code_uris.values())
    return {uri: prepared / REWARDS_FOLDER / f"{number}.py" for number, uri in enumerate(uris)}


def read_code(job: JobFile, uris: dict[str, str]) -> dict[str, bytes]:
    """Each file's text, by its URI. `uris` is by field."""
    texts: dict[str, bytes] = {}
    for field, uri in uris.items():
        store, subject = open_store(job, field, uri), f"{field}: {unsigned(uri)}"
        try:
            if (info := store.info("")) is None:
                raise invalid_code(field, f"{subject} is no file.{describe_absence(job, field, uri)}")
            if info.size > _MAX_FILE_BYTES:
                raise invalid_code(field, f"{subject} is larger than 1 MiB. Name a Python file.")
            texts[uri] = store.read("") or b""
        except PermissionError as error:
            raise JobError(Reason.ACCESS_DENIED, f"{subject} may not be read. Let other users read it.") from error
    return texts


def rewards_fingerprint(texts: dict[str, bytes]) -> str | None:
    return "+".join(hashlib.sha256(text).hexdigest() for text in texts.values()) or None


def keep_rewards(texts: dict[str, bytes], prepared: Path) -> None:
    for number, text in enumerate(texts.values()):
        (prepared / REWARDS_FOLDER).mkdir(exist_ok=True)
        (prepared / REWARDS_FOLDER / f"{number}.py").write_bytes(text)


def invalid_code(field: str, message: str) -> JobError:
    return JobError(Reason.INVALID_REWARD if field.startswith("grpo") else Reason.INVALID_SCORER, message)
