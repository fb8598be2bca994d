"""Keeps a plan within what the run's trainer image can do, which may be older than this operator."""

from dataclasses import replace

from finetune_api.capabilities import PORTABLE_OPTIMIZERS, Capability
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.status.facts import Facts
from finetune_operator.planning.deepspeed_input import DeepSpeedOverrides

NEWER_TRAINER = "Remove the field, or set image to a trainer of this release, which goes on from the same checkpoint."


def why_weights_stay_whole(facts: Facts) -> str | None:
    if facts.stored_as == "8bit":
        return f"is stored as bitsandbytes' {facts.stored_as} weights"
    return "has a tower that runs once for each image" if facts.shape and facts.shape.tower_calls_vary else None


def check_capabilities(spec: JobSpec, facts: Facts, overrides: DeepSpeedOverrides) -> None:
    compute, splits_weights = spec.compute, overrides.lowest_stage == 3
    if splits_weights and (why := why_weights_stay_whole(facts)):
        raise JobError(Reason.INVALID_SPEC, f"model.uri {why}, which ZeRO-3 cannot split. Use deepspeed.stage 2.")
    if compute.gradient_checkpointing and facts.shape and facts.shape.cannot_recompute:
        message = f"compute.gradientCheckpointing is true, but {spec.model.uri} cannot recompute its layers. Remove it."
        raise JobError(Reason.INVALID_SPEC, message)
    wanted = {
        Capability.MIN_NODES: compute.is_elastic and f"compute.minNodes is {compute.min_nodes}",
        Capability.SEQUENCE_PARALLEL: (compute.sequence_parallel or 1) > 1
        and f"compute.sequenceParallel is {compute.sequence_parallel}",
        Capability.SPLIT_4BIT: splits_weights
        and spec.model.quantization != "none"
        and "deepspeed.stage is 3 with 4bit",
    }
    for capability, setting in wanted.items():
        if setting and not facts.can(capability):
            message = f"{setting}, which the run's trainer image is too old for. {NEWER_TRAINER}"
            raise JobError(Reason.TRAINER_TOO_OLD, message)


def keep_checkpoint_layout(spec: JobSpec, facts: Facts, overrides: DeepSpeedOverrides) -> DeepSpeedOverrides:
    saved = facts.checkpoint_layout
    is_portable = spec.training.optimizer in PORTABLE_OPTIMIZERS
    if saved is None or (is_portable and facts.can(Capability.ANY_LAYOUT)):
        return overrides
    culprit = "The run's trainer image" if is_portable else f"training.optimizer {spec.training.optimizer}"
    layout = f"stage {saved.stage}" + f" on {saved.devices} devices" * (saved.stage > 0)
    cure = f"{culprit} resumes on no other layout. Go back to {layout}, or change trigger to train from the start."
    if overrides.stage not in (None, saved.stage) or saved.stage < overrides.lowest_stage:
        raise JobError(
            Reason.CHECKPOINT_LAYOUT_CHANGED,
            f"The run's checkpoint was saved at ZeRO stage {saved.stage}, but deepspeed now asks for stage "
            f"{overrides.lowest_stage}. {cure}",
        )
    if saved.stage > 0 and saved.devices != spec.compute.devices:
        raise JobError(
            Reason.CHECKPOINT_LAYOUT_CHANGED,
            f"The run's ZeRO checkpoint is split over {saved.devices} devices, but compute.nodes times "
            f"devicesPerNode is now {spec.compute.devices}. {cure}",
        )
    return replace(overrides, stage=saved.stage)
