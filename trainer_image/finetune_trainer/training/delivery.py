"""Writes the tuned weights, reads them back, and only then calls the run finished."""

from pathlib import Path

import torch
from safetensors import safe_open

from finetune_api.reasons import JobError, Reason
from finetune_api.spec.uris import join_uri, parse_uri
from finetune_api.status.reports import Result
from finetune_api.status.warnings import one_for_each_reason
from finetune_trainer.export.adapter_form import make_plain
from finetune_trainer.export.base_files import base_model_name
from finetune_trainer.export.folder import ServingFiles
from finetune_trainer.loop.context import Context
from finetune_trainer.loop.errors import diverged
from finetune_trainer.loop.trainer import ScheduledTrainer
from finetune_trainer.run.deliveries import note_delivery
from finetune_trainer.run.folder import ADAPTER_CONFIG
from finetune_trainer.runtime.files import edited


def deliver(context: Context, trainer: ScheduledTrainer, result: Result) -> Result:
    folder = context.folder
    staging = folder.staging(folder.delivery)
    trainer.save_weights(staging)

    def commit() -> Result:
        if finished := folder.result():
            return finished
        _check_saved_weights(context, staging)
        files = ServingFiles.of_run(context.job, context.record, folder.prepared)
        if context.spec.lora:
            _name_the_base_model(context, staging / ADAPTER_CONFIG)
            make_plain(staging)
            files.write_for_adapter(staging, result)
        else:
            files.write_for_model(staging, result, trainer.model)
        context.progress_log.flush()
        folder.put(staging, folder.delivery)
        folder.check_hold()
        note_delivery(folder, folder.delivery)
        result.uri = join_uri(folder.uri, folder.delivery)
        folder.write_result(result, one_for_each_reason([*context.record.warnings, *context.channel.warnings()]))
        return result

    return context.group.from_leader(commit)


def _check_saved_weights(context: Context, folder: Path) -> None:
    """ZeRO-3 can end well and leave empty tensors, or none."""
    sizes = []
    for path in folder.glob("*.safetensors"):
        with safe_open(path, framework="pt") as file:
            for name in file.keys():  # noqa: SIM118
                tensor = file.get_tensor(name)
                if not torch.isfinite(tensor).all():
                    raise diverged(f"The weight {name} is not finite", context.total_steps)
                sizes.append(tensor.numel())
                context.channel.beat()
    if 0 in sizes or sum(sizes) < context.record.facts.trainable_parameters:
        raise JobError(
            Reason.CRASHED,
            f"The saved weights lack some of the {context.record.facts.trainable_parameters:,} that were trained. The "
            "last checkpoint has them all. If deepspeed.config is set, try again without it.",
        )


def _name_the_base_model(context: Context, path: Path) -> None:
    """PEFT has noted the folder that the model was loaded from, which may be gone with the job."""
    model, uri = context.record.model, parse_uri(context.record.model.uri)
    with edited(path) as config:
        config["base_model_name_or_path"] = base_model_name(context.job, model)
        if uri.scheme == "hf":
            config["revision"] = model.fingerprint
