"""Answers each line of its input, which is a conversation so far, with a run's model."""

import json
import warnings
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path

import torch
import transformers

from finetune_api.protocol.run_commands import Reply, Request
from finetune_api.spec import JobSpec
from finetune_api.spec.uris import parse_uri
from finetune_trainer.evaluation.models import RunModel
from finetune_trainer.generation.chat import reply
from finetune_trainer.generation.generator import Generator
from finetune_trainer.patches.lazy_imports import import_bitsandbytes
from finetune_trainer.patches.torch import turn_off_cudnn_attention
from finetune_trainer.run.folder import StoredRun
from finetune_trainer.run.model_files import ADAPTER_CONFIG
from finetune_trainer.run.records import RunRecord

Send = Callable[[Reply], None]


def converse(
    folder: StoredRun, record: RunRecord, spec: JobSpec, request: Request, lines: Iterable[str], send: Send
) -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    import_bitsandbytes()
    turn_off_cudnn_attention()
    _find_the_base(folder, record)
    model, has_a_gpu = RunModel.fetch(folder, record, spec, base=request.base), torch.cuda.is_available()
    half = torch.bfloat16 if has_a_gpu and torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    device, dtype = ("cuda", half) if has_a_gpu else ("cpu", torch.float32)
    generator = Generator(model.load(dtype, device, lambda _: nullcontext()), device)
    prompter, new_tokens = model.prompter(), request.max_new_tokens or 1
    send(Reply())
    for line in lines:
        reply(generator, prompter, json.loads(line), new_tokens, lambda text: send(Reply(text=text, is_last=False)))
        send(Reply())


def _find_the_base(folder: StoredRun, record: RunRecord) -> None:
    """A relative path was relative to the manifest, which may not be at hand. Its files are checked all the same."""
    uri = parse_uri(record.model.uri)
    if uri.scheme == "path" and not (Path(uri.path) / "config.json").exists():
        noted = json.loads(folder.store.read(f"adapter/{ADAPTER_CONFIG}") or b"{}").get("base_model_name_or_path")
        places = [Path(noted or "/"), *(each / uri.path for each in folder.local.parents)]
        record.model.uri = next((str(each) for each in places if (each / "config.json").exists()), record.model.uri)
