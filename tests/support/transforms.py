"""A tiny model on the stand-in for a GPU, with the transforms that a plan would give it."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
from peft import get_peft_model
from trl.trainer.utils import add_fused_lm_head

import tests.support.cuda_stand_in.flash_on_a_cpu  # noqa: F401
from finetune_api.catalog.traits import DEVICES
from finetune_api.spec.tuning import Lora
from finetune_api.status.plan import Plan
from finetune_trainer.devices.device import DTYPES
from finetune_trainer.models.adapters.lora import lora_config
from finetune_trainer.models.attention import can_go_padding_free, row_bounds
from finetune_trainer.models.loading.towers import expose_base_model, freeze_towers
from finetune_trainer.models.sink_attention import can_attend_in_blocks
from finetune_trainer.models.transforms import Target, apply_transforms
from finetune_trainer.patches import one_dnn

_SIZES = dict.fromkeys(("device_memory_bytes", "host_memory_bytes", "scratch_bytes", "grace_seconds"), 0)
_SIZES |= {"micro_batch_size": 2, "gradient_accumulation": 1, "stage": 0, "offload": "none"}


def adapted(model, precision="bf16", **lora):
    """As the trainer has it: a frozen base in the precision, and adapters in fp32 that have learned something."""
    config = lora_config(Lora(), model, train_embeddings=False)
    vars(config).update(r=4, lora_alpha=8, **lora)
    model = get_peft_model(model.to(DTYPES[precision]), config).get_base_model()
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.05)
    return model


def transformed(model, precision="bf16", accelerator="nvidia", **plan):
    """Returns why each transform was not applied, or None where it was."""
    expose_base_model(model)
    freeze_towers(model)
    add_fused_lm_head(model)
    device = SimpleNamespace(name="cpu", precision=precision, dtype=DTYPES[precision], traits=DEVICES[accelerator])
    device.own_compiler = device.fused_attention = lambda *_: None
    device.spec = SimpleNamespace(lora=None)
    device.is_broken = lambda: False
    usual = {"padding_free": can_go_padding_free(model), "attends_in_blocks": can_attend_in_blocks(model)}
    target = Target(model, Plan(**_SIZES | {"gradient_checkpointing": False} | usual | plan), device)
    with patch.object(one_dnn, "why_not", lambda: "It would outlast the test."):
        outcomes = apply_transforms(target, lambda _: nullcontext(), lambda ours: [ours])
    return {each.name: each.reason for each in outcomes}


def batch_of(lengths, *, joined=True):
    generator = torch.Generator().manual_seed(sum(lengths))
    rows = [torch.randint(3, 64, (length,), generator=generator) for length in lengths]
    if not joined:
        tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return {"input_ids": tokens, "attention_mask": (tokens > 0).long()}
    positions = torch.cat([torch.arange(length) for length in lengths])
    return {"input_ids": torch.cat(rows)[None], "position_ids": positions[None]} | row_bounds(lengths)
