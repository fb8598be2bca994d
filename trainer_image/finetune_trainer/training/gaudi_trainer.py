"""What Gaudi needs beyond transformers' own support of it. Imports only in the Gaudi image."""

from functools import partial
from typing import Any

import torch

from finetune_trainer.data.shares import FILLER
from finetune_trainer.devices import gaudi_kernels
from finetune_trainer.training.context import Context
from finetune_trainer.training.sft_trainer import SftTrainer
from finetune_trainer.tuning.attention import GAUDI_FUSED
from finetune_trainer.tuning.gaudi import FewShapes, compile_layers


class GaudiTrainer(SftTrainer):
    def __init__(self, context: Context, **arguments: Any) -> None:
        super().__init__(context, **arguments)
        mode = context.spec.compute.gaudi_mode
        self._is_lazy = mode == "lazy"
        self._keep_shapes_few()
        self._fuse_the_update()
        if mode == "compile":
            compile_layers(self.model)
        if self._is_lazy:
            self.model.save_pretrained = partial(self._save_from_the_host, self.model.save_pretrained)

    def compute_loss(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        loss = super().compute_loss(model, inputs, num_items_in_batch)
        self._end_graph()  # the card runs the forward pass while the host records the backward one
        return loss

    def training_step(self, *arguments: Any, **options: Any) -> Any:
        loss = super().training_step(*arguments, **options)
        self._end_graph()  # or all of a step's micro batches would be one graph
        return loss

    def _end_graph(self) -> None:
        """An update and an evaluation need none of these: reading their loss ends the graph."""
        if self._is_lazy:
            gaudi_kernels.run_recorded_graph()

    def _keep_shapes_few(self) -> None:
        context, facts = self._context, self._context.record.facts
        self.data_collator = FewShapes(
            self.data_collator,
            filler=self.rows(self.train_dataset)[FILLER],
            rows=-(-facts.global_batch_size // (context.group.size * context.plan.gradient_accumulation)),
            longest=None if self.args.pad_to_multiple_of else facts.longest_row,
            needs_mask=self.model.config._attn_implementation != GAUDI_FUSED or self.aux_loss_enabled,
        )

    def _fuse_the_update(self) -> None:
        # Each kernel takes tensors of one type, on the card. DeepSpeed's are its fp32 copies, and it clips by itself.
        all_fp32 = all(each.dtype == torch.float32 for each in self.model.parameters() if each.requires_grad)
        if self._context.plan.offload != "none" or not (all_fp32 or self.is_deepspeed_enabled):
            return
        if self._context.spec.training.optimizer == "adamw":
            _, options = self.get_optimizer_cls_and_kwargs(self.args)
            self.optimizer_cls_and_kwargs = gaudi_kernels.AdamW, options
        if self.args.max_grad_norm and not self.is_deepspeed_enabled:
            self.accelerator.clip_grad_norm_ = gaudi_kernels.clip_grad_norm

    def _save_from_the_host(self, save: Any, folder: str, state_dict: Any = None, **options: Any) -> None:
        """A lazy tensor has no storage, which safetensors reads in order to find tied weights."""
        if state_dict is None:  # else DeepSpeed has gathered it there
            weights = self.model.state_dict(keep_vars=True)
            saved = {each for each in weights.values() if each.requires_grad or not self._context.spec.lora}
            copies = {each: each.detach().cpu() for each in saved}
            state_dict = {name: copies.get(each, each) for name, each in weights.items()}
        save(folder, state_dict=state_dict, **options)
