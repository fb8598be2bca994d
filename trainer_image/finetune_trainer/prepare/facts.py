"""The two halves of the facts: the model's, and the rows'."""

import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from peft import PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer, ParamWrapper
from transformers import PreTrainedModel

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason, gist
from finetune_api.spec import JobSpec
from finetune_api.spec.tuning import Lora
from finetune_api.status.facts import MAX_TRAINS_CHARACTERS, SharedStarts
from finetune_trainer.data.images.image_file import IMAGE_FILE
from finetune_trainer.data.micro_batches import Lengths, heaviest_batches
from finetune_trainer.data.schedule import Schedule
from finetune_trainer.data.shared_starts import distinct_tokens
from finetune_trainer.data.tokens.token_files import TRAIN_FILE, SequenceReader, row_lengths, start_of_all_rows
from finetune_trainer.export.merging.mergeable import is_plain_lora
from finetune_trainer.inputs.model_files import download_bytes
from finetune_trainer.models.adapters import first_adapter
from finetune_trainer.models.adapters.lora import check_lora, lora_config
from finetune_trainer.models.loading.model import grow_embeddings
from finetune_trainer.models.loading.stored_quantization import stored_quantization
from finetune_trainer.models.loading.towers import freeze_towers
from finetune_trainer.models.probing.shape import shape_of, with_adapters
from finetune_trainer.models.structure import count_parameters, fused_experts_of, is_within, layers_of, towers_of
from finetune_trainer.prepare.base_model import BaseModel
from finetune_trainer.prepare.rows.preparation import PreparedRows
from finetune_trainer.prepare.small_data import with_chosen_training

_COPIES_IN_A_MERGE = 5  # of a layer: as stored, fused, the change in fp32, and on its way out
_STEPS_SAMPLED = 16
_LEAST_SAVING = 0.05  # of the tokens, for their starts to be shared


def model_facts(
    base: BaseModel, skeleton: PreTrainedModel, added_ids: list[int], untrained_ids: Sequence[int] = ()
) -> Json:
    spec = base.spec
    if added_ids:
        grow_embeddings(skeleton, added_ids)
    config, shape = skeleton.config.get_text_config(), shape_of(skeleton)
    facts = {
        "parameters": count_parameters(skeleton),
        "layers": len(layers_of(skeleton)),
        "hidden_size": getattr(config, "hidden_size", 0),
        "download_bytes": download_bytes(base.record),
        "stored_as": stored_quantization(base.config),
    }
    freeze_towers(skeleton)
    if spec.lora:
        skeleton = _adapted(spec.lora, skeleton, added_ids, untrained_ids, base.adapter_folder)
        facts["needs_merging"] = base.why_adapter_needs_merging(skeleton.active_peft_config)
        shape = with_adapters(shape, skeleton, trains_embeddings=skeleton.get_output_embeddings().weight.requires_grad)
        if (
            facts["stored_as"]
            or spec.model.quantization != "none"
            or not is_plain_lora(skeleton.active_peft_config.to_dict())
        ):
            value_bytes = 4 if spec.expected_precision == "fp32" else 2
            facts["merge_bytes"] = _COPIES_IN_A_MERGE * shape.largest_layer * value_bytes
    trainable = sum(each.numel() for each in skeleton.parameters() if each.requires_grad)
    return facts | {"shape": shape, "trainable_parameters": trainable, "trains": describe_trained(skeleton)}


def _adapted(
    lora: Lora,
    skeleton: PreTrainedModel,
    added_ids: list[int],
    untrained_ids: Sequence[int],
    adapter_folder: Path | None,
) -> Any:
    check_lora(lora, skeleton)
    try:
        config = lora_config(
            lora, skeleton, adapter_folder, train_embeddings=bool(added_ids), untrained_ids=untrained_ids
        )
        adapted = get_peft_model(skeleton, config, low_cpu_mem_usage=True)
    except (ValueError, TypeError, NotImplementedError) as error:
        message = f"lora: PEFT cannot put this adapter on model.uri: {gist(error)}"
        raise JobError(Reason.INVALID_SPEC, message) from error
    if adapter_folder:
        first_adapter.check_weights(lora, adapter_folder, adapted)
    return adapted


def row_facts(spec: JobSpec, rows: PreparedRows, folder: Path, hidden_size: int) -> Json:
    spec, chosen = with_chosen_training(spec, rows, hidden_size)
    schedule = rows.schedule(spec)
    lengths, steps = row_lengths(folder / TRAIN_FILE), schedule.total_steps(spec.training)
    rows_per_step = schedule.rows / schedule.steps_per_epoch
    room, generates = spec.sampled_tokens, spec.method_traits.generates
    tokens_per_step = round((lengths.mean() + room) * (spec.global_batch_size if generates else rows_per_step))
    heaviest = [] if generates else heaviest_batches(schedule, steps, lengths)
    # Those steps may miss an eval row, or one that a source with a low weight gives in a late epoch.
    least = rows.longest_sequence if schedule.mix else rows.longest_eval_sequence
    # A mix can put one row in a step twice, and pairs are ordered by their sum and not by their longer side.
    longest_is_first = (
        len(lengths) > 1 and not (generates or schedule.mix) and spec.method_traits.sequences_per_row == 1
    )
    return {
        "rows": rows.train.rows,
        "eval_rows": rows.eval.rows,
        "teacher_rows": rows.teacher_rows,
        "dropped": rows.dropped,
        "truncated": rows.train.truncated,
        "tokens": rows.train.tokens,
        "learned_tokens": rows.train.learned,
        **_image_facts(rows, folder / IMAGE_FILE),
        "tokens_per_step": tokens_per_step,
        "longest_row": rows.longest_sequence + room,
        "second_longest_row": int(np.partition(lengths, -2)[-2]) if longest_is_first else None,
        "lowest_row_limit": rows.lowest_limit and rows.lowest_limit + room,
        "heaviest_batches": [max(each, least) for each in heaviest],
        "shared_starts": _shared_starts(spec, schedule, folder / TRAIN_FILE, lengths, tokens_per_step, least),
        "global_batch_size": spec.global_batch_size,
        "total_steps": steps,
        "chosen": chosen,
    }


def _shared_starts(
    spec: JobSpec, schedule: Schedule, path: Path, lengths: Lengths, tokens_per_step: int, least: int
) -> SharedStarts | None:
    """Judged by the first steps, whose rows are drawn at random. No micro batch has fewer than `least` tokens."""
    read, total, copies = SequenceReader(path), schedule.total_steps(spec.training), spec.samples_per_row
    steps = [schedule.rows_of(step + 1) for step in range(min(total, _STEPS_SAMPLED))]
    rows = [row for step in steps for row in step]
    sampled = len(rows) * copies * spec.sampled_tokens
    whole = int(lengths[rows].sum()) * copies + sampled
    alone = sum(distinct_tokens(read(row)) for row in rows) * copies + sampled
    together = sum(distinct_tokens([each for row in step for each in read(row)]) for step in steps) + sampled
    if together > whole * (1 - _LEAST_SAVING):
        return None
    heaviest = [] if sampled else heaviest_batches(schedule, total, lengths, read, start_of_all_rows(path))
    return SharedStarts(
        alone=round(tokens_per_step * alone / whole),
        together=round(tokens_per_step * together / whole),
        heaviest_batches=[max(each, least) for each in heaviest],
    )


def _image_facts(rows: PreparedRows, file: Path) -> Json:
    if not file.exists():
        return {}
    return {"images": rows.train.images, "image_tokens": rows.train.image_tokens, "image_bytes": file.stat().st_size}


def assumed_row_facts(spec: JobSpec, length: int) -> Json:
    return {
        "rows": 0,
        "tokens": 0,
        "longest_row": length + spec.sampled_tokens,
        "global_batch_size": spec.global_batch_size,
        "total_steps": spec.training.max_steps or 0,
    }


def describe_trained(model: Any) -> str:
    bare = model.get_base_model() if isinstance(model, PeftModel) else model
    trained = [path for path, weight in bare.named_parameters() if weight.requires_grad]
    idle = [tower for tower in towers_of(bare) if not any(is_within(path, [tower]) for path in trained)]
    frozen = _last_names(idle)
    if bare is model:
        what = "Every weight of the language model" if idle else "Every weight"
    else:
        adapted = {path: each for path, each in bare.named_modules() if isinstance(each, LoraLayer)}
        names = _last_names(path.replace(".base_layer", "") for path in adapted)
        if fused_experts_of(bare) and not any(isinstance(each, ParamWrapper) for each in adapted.values()):
            frozen.insert(0, "experts")
        whole = model.active_peft_config.modules_to_save
        what = f"Adapters on {', '.join(names)}" + (f"; all of {', '.join(sorted(whole))}" if whole else "")
        if rows := model.active_peft_config.trainable_token_indices:
            count = max(map(len, rows.values())) if isinstance(rows, dict) else len(rows)
            what = f"The embeddings of {count} untrained token{'s' * (count > 1)}; a{what[1:]}"
    ending = f". Frozen: {', '.join(frozen[:4])}."[:100] if frozen else "."
    return textwrap.shorten(what, MAX_TRAINS_CHARACTERS - len(ending), placeholder=" and more") + ending


def _last_names(paths: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(path.rpartition(".")[2] for path in paths))
