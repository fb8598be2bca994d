"""Loads a run's model on the user's machine: on its GPU if it has one, with no plan and no other rank."""

import json
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import psutil
import torch
import transformers

from finetune_api.spec.uris import parse_uri
from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.evaluation.models import RunModel
from finetune_trainer.generation.batches import row_bytes
from finetune_trainer.generation.generator import Generator
from finetune_trainer.patches import one_dnn
from finetune_trainer.patches.torch import turn_off_cudnn_attention
from finetune_trainer.run.folder import ADAPTER_CONFIG, StoredRun
from finetune_trainer.run.records import RunRecord

_MOST_ROWS_ON_A_CPU, _MOST_ROWS = 64, 256  # an interruption loses the batch that is under way


def load_here(model: RunModel, processor: ImageProcessor | None = None) -> Generator:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    turn_off_cudnn_attention()
    has_a_gpu = torch.cuda.is_available()
    half = torch.bfloat16 if has_a_gpu and torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    device, dtype = ("cuda", half) if has_a_gpu else ("cpu", torch.float32)
    if not (has_a_gpu or one_dnn.why_not()):
        one_dnn.keep_multiplying()
    return Generator(model.load(dtype, device, lambda _: nullcontext()), device, processor=processor)


def rows_that_fit(model: RunModel, generator: Generator, new_tokens: int) -> Callable[[int], int]:
    """How many prompts to answer at once, by the length of the longest. They take half of the memory that is free."""
    is_gpu, loaded = generator.device == "cuda", generator.model
    free = torch.cuda.mem_get_info()[0] if is_gpu else psutil.virtual_memory().available
    bytes_of = row_bytes(loaded.config.get_text_config(), model.record.facts, loaded.dtype.itemsize, new_tokens)
    return lambda length: max(1, min(_MOST_ROWS if is_gpu else _MOST_ROWS_ON_A_CPU, int(free / 2 / bytes_of(length))))


def find_the_base(folder: StoredRun, record: RunRecord) -> None:
    """A relative path was relative to the manifest, which may not be at hand. Its files are checked all the same."""
    uri = parse_uri(record.model.uri)
    if uri.scheme == "path" and not (Path(uri.path) / "config.json").exists():
        noted = json.loads(folder.store.read(f"adapter/{ADAPTER_CONFIG}") or b"{}").get("base_model_name_or_path")
        places = [Path(noted or "/"), *(each / uri.path for each in folder.local.parents)]
        record.model.uri = next((str(each) for each in places if (each / "config.json").exists()), record.model.uri)
