"""Answers each line of its input, which is a conversation so far, with a run's model."""

import json
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path

import torch
import transformers

from finetune_api.protocol.replies import AnswerPiece, ChatReady, Send
from finetune_api.protocol.requests import Chat
from finetune_api.spec import JobSpec
from finetune_api.spec.uris import parse_uri
from finetune_trainer.evaluation.models import RunModel
from finetune_trainer.generation.chat import reply
from finetune_trainer.generation.generator import Generator
from finetune_trainer.patches.lazy_imports import import_bitsandbytes
from finetune_trainer.patches.torch import turn_off_cudnn_attention
from finetune_trainer.run.folder import ADAPTER_CONFIG, StoredRun
from finetune_trainer.run.records import RunRecord


def converse(folder: StoredRun, record: RunRecord, request: Chat, send: Send) -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    import_bitsandbytes()
    turn_off_cudnn_attention()
    _find_the_base(folder, record)
    spec = JobSpec.model_validate(request.spec) if request.spec else None
    model, has_a_gpu = RunModel.fetch(folder, record, spec, base=request.base), torch.cuda.is_available()
    half = torch.bfloat16 if has_a_gpu and torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    device, dtype = ("cuda", half) if has_a_gpu else ("cpu", torch.float32)
    generator = Generator(model.load(dtype, device, lambda _: nullcontext()), device)
    prompter = model.prompter()
    send(ChatReady())
    for line in sys.stdin:
        reply(generator, prompter, json.loads(line), request.max_new_tokens, lambda text: send(AnswerPiece(text=text)))
        send(ChatReady())


def _find_the_base(folder: StoredRun, record: RunRecord) -> None:
    """A relative path was relative to the manifest, which may not be at hand. Its files are checked all the same."""
    uri = parse_uri(record.model.uri)
    if uri.scheme == "path" and not (Path(uri.path) / "config.json").exists():
        noted = json.loads(folder.store.read(f"adapter/{ADAPTER_CONFIG}") or b"{}").get("base_model_name_or_path")
        places = [Path(noted or "/"), *(each / uri.path for each in folder.local.parents)]
        record.model.uri = next((str(each) for each in places if (each / "config.json").exists()), record.model.uri)
