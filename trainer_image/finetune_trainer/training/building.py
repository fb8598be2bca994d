"""The trainer of the job's method, around its model and its rows, on its engine and its device."""

import logging
from contextlib import suppress
from typing import Any

from datasets import Dataset

from finetune_api.base import Json
from finetune_trainer.data.tokens.token_files import TRAIN_FILE
from finetune_trainer.devices.group import DISTRIBUTED_TIMEOUT
from finetune_trainer.inputs.model_files import fetch_model
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.trainer import ScheduledTrainer
from finetune_trainer.methods import method_of
from finetune_trainer.methods.trl_config import trl_config
from finetune_trainer.models.adapters import first_adapter, first_adapter_files
from finetune_trainer.models.adapters.lora import lora_config
from finetune_trainer.models.loading.model import load_model
from finetune_trainer.models.loading.tokenizer import load_tokenizer
from finetune_trainer.models.transforms import Target

logger = logging.getLogger(__name__)


def load_early(context: Context) -> Any:
    """The model, before the ranks meet. None under ZeRO-3, and after an error, which the input check may explain."""
    with suppress(Exception):
        return None if context.plan.layout.shards_weights else _model(context)
    return None


def build_trainer(context: Context, loaded: Any) -> ScheduledTrainer:
    spec, plan, prepared = context.spec, context.plan, context.folder.prepared
    config = _config(context)  # before the model, which under ZeRO-3 is then split as it loads
    model = _model(context) if loaded is None else loaded
    if model.config.get_text_config() is not model.config:  # text may skip layers that attend to images
        config.ddp_find_unused_parameters = True
    context.channel.beat()
    trainer: ScheduledTrainer = method_of(spec).trainer_class()(
        context,
        model=model,
        args=config,
        train_dataset=Dataset.from_file(str(prepared / TRAIN_FILE)),
        processing_class=load_tokenizer(spec, prepared / "tokenizer"),
        peft_config=_adapter_config(context, model),
    )
    context.engine.set_up(trainer)
    if plan.compile:
        trainer.kernels.load_compiled()
    aligns_weights = context.record.aligns_weights or not plan.layout.packs_weights
    target = Target(trainer.bare_model, plan, context.device, trainer, aligns_weights=aligns_weights)
    trainer.transforms = trainer.kernels.apply_transforms(target, context.engine.gathered)
    if context.group.leads:
        applied = ", ".join(each.name for each in trainer.transforms if each.applied)
        logger.info(f"Optimizations in use: {applied or 'none'}.")  # status.run.transforms says why not the others
    context.device.adapt_trainer(trainer, plan, context.record.facts)
    if spec.first_adapter:
        first_adapter.load_weights(trainer.model, prepared / first_adapter_files.KEPT_AS, context.engine.gathered)
    return trainer


def _config(context: Context) -> Any:
    spec, plan, precision = context.spec, context.plan, context.device.precision
    return trl_config(
        spec,
        context.total_steps,
        context.channel.folder,
        context.record.warmup_steps,
        use_cpu=spec.compute.device.is_host,
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        per_device_train_batch_size=plan.micro_batch_size,
        gradient_accumulation_steps=plan.gradient_accumulation,
        activation_checkpointing=plan.gradient_checkpointing,
        **method_of(spec).trainer_class().planned_arguments(context),
        deepspeed=_deepspeed_config(context),
        ddp_timeout=int(DISTRIBUTED_TIMEOUT.total_seconds()),
    )


def _deepspeed_config(context: Context) -> Json | None:
    """A checkpoint loads only with the alignment that it was saved with, so the run's record decides, not the plan."""
    config = context.channel.deepspeed_config()
    if config and context.plan.layout.packs_weights and context.record.aligns_weights:
        config["zero_optimization"]["parameter_alignment"] = True
    return config


def _model(context: Context) -> Any:
    spec, engine = context.spec, context.engine
    return load_model(
        spec,
        fetch_model(context.job, "model.uri", context.record.model),
        context.record,
        padding_free=context.plan.padding_free,
        split=context.plan.layout.shards_weights,
        dtype=engine.model_dtype(context.device.dtype, is_frozen=spec.lora is not None),
        device=context.device.name,
        gathered=engine.gathered,
    )


def _adapter_config(context: Context, model: Any) -> Any:
    lora, record = context.spec.lora, context.record
    return lora and lora_config(
        lora,
        model,
        context.folder.prepared / first_adapter_files.KEPT_AS,
        train_embeddings=bool(record.tokenizer.added_ids),
        untrained_ids=record.tokenizer.untrained_ids,
        language_model_only=record.trains_language_model_only,
    )
