"""One Gaudi card, and what it needs beyond transformers' own support of it."""

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch

from finetune_api.spec import JobSpec
from finetune_api.status.facts import Facts
from finetune_api.status.plan import Plan
from finetune_trainer.data.micro_batches import FILLER
from finetune_trainer.devices.device import Device
from finetune_trainer.devices.gaudi import bridge
from finetune_trainer.devices.gaudi.model import FUSED_ATTENTION, BucketedCollator, compile_layers, uses_fused_attention
from finetune_trainer.patches.transformers import attention_of


class Gaudi(Device):
    backend = "hccl"

    def __init__(self, spec: JobSpec, local_rank: int) -> None:
        super().__init__(spec, local_rank)
        bridge.load_bridge(spec.compute)
        bridge.check_cards(spec.compute.devices_per_node)
        self.name = bridge.take_card()

    def memory_bytes(self) -> int:
        return int(torch.hpu.mem_get_info()[1])

    def peak_memory_bytes(self) -> int:
        return int(torch.hpu.max_memory_allocated())

    def connect(self) -> None:
        """The first exchange is left to the trainer."""

    def fused_attention(self, model: Any) -> str | None:
        return FUSED_ATTENTION if uses_fused_attention(self.spec, model) else None

    def own_compiler(self) -> Callable[[Any], None] | None:
        return compile_layers if self.spec.compute.gaudi_mode == "compile" else None

    def adapt_trainer(self, trainer: Any, plan: Plan, facts: Facts) -> None:
        trainer.data_collator = BucketedCollator(
            trainer.data_collator,
            filler=trainer.rows(trainer.train_dataset)[FILLER],
            rows=math.ceil(facts.global_batch_size / (torch.distributed.get_world_size() * plan.gradient_accumulation)),
            longest=None if trainer.args.pad_to_multiple_of else facts.longest_row,
            needs_mask=attention_of(trainer.model.config) != FUSED_ATTENTION or trainer.aux_loss_enabled,
        )
        self._use_fused_optimizer(trainer, plan)
        if self.spec.compute.gaudi_mode == "lazy":
            # The card runs the forward pass while the host records the backward one, and no graph spans micro batches.
            # An update and an evaluation need neither: reading their loss ends the graph.
            trainer.compute_loss = _with_mark_step(trainer.compute_loss)
            trainer.training_step = _with_mark_step(trainer.training_step)
            trainer.model.save_pretrained = partial(
                self._save_from_the_host, trainer.model, trainer.model.save_pretrained
            )

    def _use_fused_optimizer(self, trainer: Any, plan: Plan) -> None:
        from finetune_trainer.devices.gaudi import kernels

        # Each kernel takes tensors of one type, on the card. Master weights are fp32, and their engine clips by itself.
        has_masters = plan.layout.engine.keeps_master_weights
        all_fp32 = all(each.dtype == torch.float32 for each in trainer.model.parameters() if each.requires_grad)
        if plan.offload != "none" or not (all_fp32 or has_masters):
            return
        if self.spec.training.optimizer == "adamw":
            _, options = trainer.get_optimizer_cls_and_kwargs(trainer.args)
            trainer.optimizer_cls_and_kwargs = kernels.AdamW, options
        if trainer.args.max_grad_norm and not has_masters:
            trainer.accelerator.clip_grad_norm_ = kernels.clip_grad_norm

    def _save_from_the_host(self, model: Any, save: Any, folder: str, state_dict: Any = None, **options: Any) -> None:
        """A lazy tensor has no storage, which safetensors reads in order to find tied weights."""
        if state_dict is None:  # else DeepSpeed has gathered it there
            weights = model.state_dict(keep_vars=True)
            saved = {each for each in weights.values() if each.requires_grad or not self.spec.lora}
            copies = {each: each.detach().cpu() for each in saved}
            state_dict = {name: copies.get(each, each) for name, each in weights.items()}
        save(folder, state_dict=state_dict, **options)


def _with_mark_step(work: Callable[..., Any]) -> Callable[..., Any]:
    from habana_frameworks.torch.core import mark_step

    @wraps(work)
    def and_run(*arguments: Any, **options: Any) -> Any:
        result = work(*arguments, **options)
        mark_step()  # lazy mode only records operations until this is called
        return result

    return and_run


DEVICE = Gaudi
