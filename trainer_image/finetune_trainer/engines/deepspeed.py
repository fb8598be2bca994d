"""DeepSpeed's ZeRO, which splits the optimizer, then the gradients, then the weights."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

import deepspeed
import torch
from deepspeed import utils
from transformers.integrations.deepspeed import HfDeepSpeedConfig, unset_hf_deepspeed_config

from finetune_api.base import Json
from finetune_api.status.plan import Layout
from finetune_trainer.engines import WEIGHT, Engine, SavedPieces, zeroed_state
from finetune_trainer.patches import deepspeed as patches
from finetune_trainer.runtime.files import files_in


class DeepSpeed(Engine):
    def join(self, backend: str, timeout: timedelta) -> None:
        patches.init_deepspeed_distributed(backend, timeout=timeout)

    def gathered(self, weights: list[Any]) -> AbstractContextManager[Any]:
        split = [each for each in weights if hasattr(each, "ds_id")]
        return deepspeed.zero.GatheredParameters(split, modifier_rank=0) if split else nullcontext()

    def model_to_evaluate(self, trainer: Any) -> Any:
        return trainer.model_wrapped

    def shard_for_inference(self, load: Callable[[], Any], precision: str, *, offload: bool) -> Iterator[Any]:
        zero: Json = {"stage": 3} | ({"offload_param": {"device": "cpu"}} if offload else {})
        config: Json = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": zero}
        config |= {name: {"enabled": precision == name} for name in ("bf16", "fp16")}
        splits_as_it_loads = HfDeepSpeedConfig(config)  # for as long as this object lives
        engine = deepspeed.initialize(model=load(), config=splits_as_it_loads.config)[0]
        engine.eval()
        yield engine.module
        engine.destroy()
        unset_hf_deepspeed_config()

    def gradient_norm(self, trainer: Any, reported: Any) -> Any:
        return trainer.model_wrapped.get_global_grad_norm()

    def save_state(self, trainer: Any, folder: Path) -> None:
        trainer.save_optimizer(folder)

    def rank_that_reads(self, file: str) -> int | None:
        shard = re.search(r"zero_pp_rank_(\d+)_", file)
        return int(shard[1]) if shard else None

    def resumes_as_saved(self, saved: Layout, files: Collection[str], precision: str) -> bool:
        in_bf16 = any("bf16_zero_pp_rank" in file for file in files)  # it looks for its files under that name
        return super().resumes_as_saved(saved, files, precision) and in_bf16 == (precision == "bf16")

    def shard_in(self, file: str) -> int | None:
        return self.rank_that_reads(file)

    def read_pieces(self, trainer: Any, folder: Path, shards: dict[int, list[str]]) -> SavedPieces:
        found = SavedPieces()
        for shard, files in shards.items():
            saved = _load(folder, files, "optim_states.pt")["optimizer_state_dict"]
            if self.layout.shards_weights:
                flats, states = saved["fp32_flat_groups"], _by_group(saved["optimizer_state_dict"])
                spans = [self._spans(each) for each in _load(folder, files, "model_states.pt")["param_shapes"]]
            else:
                flats, states = saved["single_partition_of_fp32_groups"], _by_group(saved["base_optimizer_state"])
                spans = _partitioned_spans(saved, shard, folder)
            for flat, state, of_the_group in zip(flats, states, spans, strict=True):
                for name, span in of_the_group.items():
                    found.add(name, WEIGHT, shard, flat.detach()[span])
                    found.add_optimizer_state(name, shard, state, span)
            if saved.get("dynamic_loss_scale"):
                found.loss_scale = saved["loss_scaler"].cur_scale
        return found

    def _spans(self, shapes: dict[str, torch.Size]) -> dict[str, slice]:
        """Where each weight is in a shard. ZeRO-3 gives each an equal slice of every weight, padded at the end."""
        spans, start = {}, 0
        for name, shape in shapes.items():
            spans[name] = slice(start, start := start + -(-shape.numel() // self.layout.devices))
        return spans

    def prepare_to_set(self, trainer: Any) -> None:
        patches.relink_round_robin_weights(trainer.model_wrapped.optimizer)

    def create_optimizer_state(self, trainer: Any, parts: Collection[str], steps: int | None) -> None:
        zero = trainer.model_wrapped.optimizer
        if self.layout.shards_weights:
            for number, flat in enumerate(zero.fp32_partitioned_groups_flat):
                optimizer = patches.optimizer_of_sub_group(zero, number)
                optimizer.state[flat] = zeroed_state(optimizer, flat, parts, steps)
            return
        for flat in (each for group in zero.optimizer.param_groups for each in group["params"]):
            zero.optimizer.state[flat] = zeroed_state(zero.optimizer, flat, parts, steps)
        patches.link_optimizer_state(zero)

    def set_part(self, trainer: Any, weight: Any, part: str, values: torch.Tensor) -> None:
        if self.layout.shards_weights:
            size, rank = weight.ds_tensor.numel(), torch.distributed.get_rank()
            ours = values[rank * size :][:size]
            ours = torch.nn.functional.pad(ours, (0, size - len(ours)))
            set_weight, set_state = utils.safe_set_local_fp32_param, utils.safe_set_local_optimizer_state
        else:
            ours, set_weight, set_state = values, utils.safe_set_full_fp32_param, utils.safe_set_full_optimizer_state
        if part != WEIGHT:
            set_state(weight, ours, part)
            return
        set_weight(weight, ours)
        with self.gathered([weight]):  # the working copy, which DeepSpeed renews only after a step
            weight.data.copy_(values.view(weight.shape))

    def set_loss_scale(self, trainer: Any, scale: float) -> None:
        if getattr(zero := trainer.model_wrapped.optimizer, "dynamic_loss_scale", False):
            zero.loss_scaler.cur_scale = scale


def _load(folder: Path, files: list[str], ending: str) -> Any:
    """DeepSpeed pickles classes of its own. The files have been checked against the run's commit marker."""
    (file,) = (each for each in files if each.endswith(ending))
    return torch.load(folder / file, "cpu", weights_only=False, mmap=True)


def _partitioned_spans(saved: dict[str, Any], shard: int, folder: Path) -> list[dict[str, slice]]:
    """Where each weight is in a shard. ZeRO-1 and 2 join a group's weights, and give each shard an equal part."""
    if "param_alignment_paddings" not in saved:  # the optimizer that sums bf16's gradients in fp32
        groups = saved["param_slice_mappings"]
        return [{name: slice(at.start, at.start + at.numel) for name, at in each.items()} for each in groups]
    # Here those mappings are wrong under round_robin_gradients, while the shapes are in their true order.
    shapes = _load(folder, files_in(folder), "mp_rank_00_model_states.pt")["param_shapes"]
    spans: list[dict[str, slice]] = [{} for _ in shapes]
    for group, flat in enumerate(saved["single_partition_of_fp32_groups"]):
        size = len(flat) + saved["group_paddings"][group]
        start = -shard * size
        for (name, shape), padding in zip(shapes[group].items(), saved["param_alignment_paddings"][group], strict=True):
            end = start + shape.numel()
            if start < size and end > 0:
                spans[group][name] = slice(max(start, 0), min(end, size))
            start = end + padding
    return spans


def _by_group(optimizer: Any) -> list[dict[str, Any]]:
    """The optimizer's state of each flat tensor."""
    if isinstance(optimizer, list):  # as elastic_checkpoint has it
        return optimizer
    return [optimizer["state"].get(number, {}) for group in optimizer["param_groups"] for number in group["params"]]


ENGINE = DeepSpeed
