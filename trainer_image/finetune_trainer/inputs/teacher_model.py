"""The files of distill.teacher, which are read by the code that reads those of model.uri."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError
from finetune_api.spec.job import TEACHER_URI
from finetune_api.spec.model import Model, Tokenizer
from finetune_api.spec.tuning import Lora
from finetune_trainer.inputs.model_files import fetch_model, resolve_model
from finetune_trainer.run.records import ModelRecord, RunRecord


@contextmanager
def as_the_teacher(job: JobFile) -> Iterator[JobFile]:
    """Yields a job whose model is the teacher, frozen. An error then names the teacher's fields."""
    assert job.spec.distill
    model = Model.model_construct(**dict(job.spec.distill.teacher))
    spec = job.spec.model_copy(update={"model": model, "tokenizer": Tokenizer(), "lora": Lora(), "distill": None})
    try:
        yield job.model_copy(update={"spec": spec})
    except JobError as error:
        message = re.sub(r"\bmodel\.(uri|revision|trustRemoteCode)\b", r"distill.teacher.\1", error.message)
        raise JobError(error.reason, message) from error


def resolve_teacher(job: JobFile) -> ModelRecord | None:
    if not (distill := job.spec.distill):
        return None
    return resolve_model(job, TEACHER_URI, distill.teacher.uri, distill.teacher.revision)


def fetch_teacher(job: JobFile, record: RunRecord) -> Path | None:
    return fetch_model(job, TEACHER_URI, record.teacher) if record.teacher else None
