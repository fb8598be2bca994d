"""Brings a run's FP8 export to every pod, as a plain model that any device can load."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from finetune_api.status.reports import Result
from finetune_trainer.devices.group import Group
from finetune_trainer.evaluation.models import RunModel
from finetune_trainer.export.fp8 import dequantize
from finetune_trainer.export.fp8_folder import make_fp8
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import RunRecord, as_it_was_trained


@contextmanager
def fp8_model(
    folder: RunFolder, record: RunRecord, result: Result, dtype: torch.dtype, group: Group, beat: Callable[[], None]
) -> Iterator[RunModel]:
    """It is read from the very files that will be delivered, which the first rank makes if the run has none."""
    place = group.from_leader(lambda: make_fp8(folder, record, result, beat))
    plain = Path(folder.job.scratch_dir) / "dequantized"
    if group.leads_pod:
        shutil.rmtree(plain, ignore_errors=True)
        plain.mkdir(parents=True)
        for _ in dequantize(folder.fetch(place), plain, dtype):
            beat()
    group.barrier()
    yield RunModel.of_whole_model(as_it_was_trained(folder.job.spec, record), record, plain, is_fp8=True)
    group.barrier()
    if group.leads_pod:
        shutil.rmtree(plain)
