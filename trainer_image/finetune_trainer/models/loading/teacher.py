"""Loads distill.teacher, by the code that loads the run's own model."""

from pathlib import Path
from typing import Any

import torch

from finetune_api.protocol.job_file import JobFile
from finetune_trainer.inputs.teacher_model import as_the_teacher
from finetune_trainer.models.loading.classes import own_class
from finetune_trainer.models.loading.config import load_config
from finetune_trainer.models.loading.model import Gathered, load_model
from finetune_trainer.run.records import RunRecord, TokenizerRecord


def teachers_record(job: JobFile, record: RunRecord, folder: Path) -> RunRecord:
    """The run's record as it would be with the teacher, whose files are in `folder`, for its model."""
    theirs = record.facts.teacher
    assert theirs
    with as_the_teacher(job) as teachers:
        config = load_config(teachers.spec, folder)
    text, facts = config.get_text_config(), record.facts
    sizes = {
        "parameters": theirs.parameters,
        "layers": getattr(text, "num_hidden_layers", facts.layers),
        "hidden_size": getattr(text, "hidden_size", facts.hidden_size),
        "stored_as": theirs.stored_as,
        "shape": facts.shape and facts.shape.model_copy(update={"working": None}),
    }
    changes = {
        "model": record.teacher,
        "auto_class": own_class(config),
        "tokenizer": TokenizerRecord(stop_ids=record.tokenizer.stop_ids),
        "facts": facts.model_copy(update=sizes),
    }
    return record.model_copy(update=changes)


def load_teacher(
    job: JobFile, record: RunRecord, folder: Path, *, split: bool, dtype: torch.dtype, device: str, gathered: Gathered
) -> Any:
    """`record` is the teacher's."""
    with as_the_teacher(job) as teachers:
        teacher = load_model(teachers.spec, folder, record, split=split, dtype=dtype, device=device, gathered=gathered)
    return teacher.eval().requires_grad_(requires_grad=False)
