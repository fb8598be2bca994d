"""Trains a shrunken copy of the model for a step, so that what would fail on a device fails here, with a cause."""

import copy
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel, get_peft_model
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling
from trl.trainer.utils import add_fused_lm_head

from finetune_api.reasons import JobError, Reason, gist
from finetune_api.spec import JobSpec
from finetune_trainer.loop.errors import unsupported_logits
from finetune_trainer.loop.losses import can_keep_logits, summed_loss
from finetune_trainer.methods import method_of
from finetune_trainer.models.adapters.lora import lora_config
from finetune_trainer.models.loading.classes import AUTO_CLASSES
from finetune_trainer.models.loading.model import make_generation_config_saveable
from finetune_trainer.models.loading.towers import expose_base_model, freeze_towers
from finetune_trainer.models.probing.tiny_config import tiny_config
from finetune_trainer.models.structure import count_parameters
from finetune_trainer.run.records import AutoClass

logger = logging.getLogger(__name__)

_MOST_PARAMETERS = 40_000_000  # with gradients and a second copy, half a GiB
_ROW, _SHORT_ROW = list(range(110, 122)), list(range(130, 138))
_OTHER_MODEL = "Name another model."


def try_step(spec: JobSpec, config: Any, auto_class: AutoClass, adapter_folder: Path | None) -> bool | None:
    """Returns whether the loss needs the model's own logits, or None if the model cannot be shrunk to try it."""
    model = _working_copy(config, auto_class)
    if model is None:
        return None
    about_the_model = f"model.uri: {spec.model.uri}"
    with trying(Reason.INVALID_MODEL, f"{about_the_model} cannot learn to continue a text", _OTHER_MODEL):
        _check_causal(model)
    with trying(Reason.INVALID_MODEL, f"{about_the_model} cannot be saved and loaded again", _OTHER_MODEL):
        _check_saving(model, None, auto_class)
    if spec.dataset.packing == "whole":
        problem = f"dataset.packing is whole, but {spec.model.uri} cannot keep packed rows apart"
        with trying(Reason.INVALID_SPEC, problem, "Remove dataset.packing."):
            _check_packing(model)
    base = copy.deepcopy(model) if spec.lora else None
    fault = Reason.INVALID_MODEL, f"{about_the_model} fails in a trial step", _OTHER_MODEL
    with trying(*fault):
        needs_own_logits = not _trl_has_the_same_loss(model)
    if needs_own_logits and not (can_keep_logits(model) and method_of(spec).can_use_own_logits):
        raise unsupported_logits(spec)
    if spec.lora:
        cure = "Name other lora.targetModules. If none work, remove lora or name another model."
        fault = Reason.INVALID_SPEC, "lora: this adapter fails in a trial step", cure
        with trying(*fault):
            adapter = lora_config(spec.lora, model, adapter_folder, train_embeddings=False)
            if rows := adapter.trainable_token_indices:  # of lora.from, whose tokens the small vocabulary may lack
                adapter.trainable_token_indices = dict.fromkeys(rows, _ROW[:2]) if isinstance(rows, dict) else _ROW[:2]
            model = get_peft_model(model, adapter)
            model.enable_input_require_grads()  # as recomputing activations does
    with trying(*fault):
        _step(model, whole_logits=needs_own_logits)
        if base is not None:
            _check_saving(model, base, auto_class)
    return needs_own_logits


def _working_copy(config: Any, auto_class: AutoClass) -> Any:
    """None if it cannot answer as it is, which may be the shrinking's fault and so refuses nothing."""
    if getattr(config, "auto_map", None):
        logger.info("No step is tried, since the model has code of its own.")
        return None
    try:
        small, build = tiny_config(config), AUTO_CLASSES[auto_class].from_config
        with torch.device("meta"):
            if count_parameters(build(small, attn_implementation=None)) > _MOST_PARAMETERS:
                raise ValueError("it stays too large")
        torch.manual_seed(0)
        model = build(small, attn_implementation=None, dtype=torch.float32)
        if not _logits(model, _ROW).isfinite().all():
            raise ValueError("its logits are not finite")
    except Exception as error:  # each architecture fails in ways of its own
        logger.info(f"No step is tried, since the model cannot be shrunk: {gist(error, 200)}")
        return None
    freeze_towers(model)
    expose_base_model(model)
    make_generation_config_saveable(model)
    return model


@contextmanager
def trying(reason: Reason, problem: str, cure: str) -> Iterator[None]:
    """Gives a cause and a cure to whatever is raised, since each model's classes fail in ways of their own."""
    try:
        yield
    except (JobError, OSError):
        raise
    except Exception as error:
        raise JobError(reason, f"{problem}: {gist(error).rstrip('.')}. {cure}") from error


def _logits(model: Any, row: list[int]) -> torch.Tensor:
    ids = torch.tensor([row])
    with torch.no_grad():
        return model.eval()(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits[0]


def _agree(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    return bool((ours - theirs).abs().max() <= 1e-3 * theirs.abs().max() + 1e-5)


def _check_causal(model: Any) -> None:
    start = _ROW[:4]
    if not _agree(_logits(model, start + _SHORT_ROW)[:4], _logits(model, _ROW)[:4]):
        raise ValueError("each token sees those after it, as in an encoder.")


def _check_packing(model: Any) -> None:
    packed = {"input_ids": _ROW + _SHORT_ROW, "seq_lengths": [len(_ROW), len(_SHORT_ROW)]}
    batch = DataCollatorForLanguageModeling(pad_token_id=0)([packed])
    del batch["labels"]
    with torch.no_grad():
        second = model.eval()(**batch, use_cache=False).logits[0, len(_ROW) :]
    if not _agree(second, _logits(model, _SHORT_ROW)):
        raise ValueError("a row's logits change with the row before it.")


def _trl_has_the_same_loss(model: Any) -> bool:
    """TRL applies the output layer itself, and knows only some of the things that models do to their logits."""
    ids = torch.tensor([_ROW])
    own = _logits(model, _ROW)[:-1].log_softmax(-1).gather(1, ids[0, 1:, None]).flatten()
    add_fused_lm_head(model)
    with torch.no_grad():
        trls = model(input_ids=ids, attention_mask=torch.ones_like(ids), labels=ids, fused_lm_head=True).log_probs
    return _agree(trls.flatten() - own.mean(), own - own.mean())


def _step(model: Any, *, whole_logits: bool) -> None:
    batch = DataCollatorForLanguageModeling(pad_token_id=0)([{"input_ids": _ROW}, {"input_ids": _SHORT_ROW}])
    loss, _ = summed_loss(model.train(), batch, whole_logits=whole_logits)
    loss.backward()
    trained = [weight for weight in model.parameters() if weight.grad is not None and weight.grad.any()]
    if not trained:
        raise ValueError("no weight gets a gradient.")
    for weight in trained:
        weight.data -= 1e-3 * weight.grad.sign()
        weight.grad = None


def _check_saving(model: Any, base: Any, auto_class: AutoClass) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if base is None:
            model.save_pretrained(folder)
            loaded, loading = AUTO_CLASSES[auto_class].from_pretrained(folder, output_loading_info=True)
            if missing := loading["missing_keys"]:
                raise ValueError(f"{min(missing)} is lost.")
        else:
            model.save_pretrained(folder, save_embedding_layers=False)
            loaded = PeftModel.from_pretrained(base, folder)
        if not _agree(_logits(loaded, _ROW), _logits(model, _ROW)):
            raise ValueError("once it is saved and loaded, it gives other logits.")
