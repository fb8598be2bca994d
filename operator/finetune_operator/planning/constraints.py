"""What the model and the run's checkpoint rule out, whatever the hardware."""

from dataclasses import replace

from finetune_api.catalog.optimizers import PORTABLE_OPTIMIZERS
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.status.facts import Facts
from finetune_operator.planning.deepspeed_input import DeepSpeedOverrides


def why_weights_stay_whole(facts: Facts) -> str | None:
    if facts.stored_as == "8bit":
        return f"is stored as bitsandbytes' {facts.stored_as} weights"
    return "has a tower that runs once for each image" if facts.shape and facts.shape.tower_calls_vary else None


def check_model_limits(spec: JobSpec, facts: Facts, overrides: DeepSpeedOverrides) -> None:
    if overrides.lowest_stage == 3 and (why := why_weights_stay_whole(facts)):
        raise JobError(Reason.INVALID_SPEC, f"model.uri {why}, which ZeRO-3 cannot split. Use deepspeed.stage 2.")
    if spec.compute.gradient_checkpointing and facts.shape and facts.shape.cannot_recompute:
        message = f"compute.gradientCheckpointing is true, but {spec.model.uri} cannot recompute its layers. Remove it."
        raise JobError(Reason.INVALID_SPEC, message)


def keep_checkpoint_layout(spec: JobSpec, facts: Facts, overrides: DeepSpeedOverrides) -> DeepSpeedOverrides:
    saved = facts.checkpoint_layout
    if saved is None or spec.training.optimizer in PORTABLE_OPTIMIZERS:
        return overrides
    layout = f"stage {saved.stage}" + f" on {saved.devices} devices" * (saved.stage > 0)
    cure = (
        f"training.optimizer {spec.training.optimizer} resumes on no other layout. Go back to {layout}, or change "
        "trigger to train from the start."
    )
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
