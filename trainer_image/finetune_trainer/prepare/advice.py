"""Warnings about settings that would run, but are unlikely to give a better model."""

from finetune_api.spec import JobSpec
from finetune_api.status.warnings import JobWarning, WarningReason, warning

FEWEST_STEPS = 10
RATE_FACTOR = 30  # either way from the method's default


def training_warnings(spec: JobSpec, total_steps: int | None) -> list[JobWarning]:
    found = []
    if total_steps and total_steps < FEWEST_STEPS:
        cure = (
            "Raise training.maxSteps."
            if spec.training.max_steps
            else f"Raise training.epochs, lower training.globalBatchSize from {spec.global_batch_size}, or add rows."
        )
        message = f"The run has only {total_steps} step{'s' * (total_steps > 1)}, so the model will hardly change."
        found.append(warning(WarningReason.FEW_STEPS, f"{message} {cure}"))
    rate, usual = spec.learning_rate, spec.default_learning_rate
    # Other optimizers, such as SGD and Adafactor, have usual rates of their own.
    if "adam" in spec.training.optimizer and not usual / RATE_FACTOR <= rate <= usual * RATE_FACTOR:
        effect = "may lose what it knew" if rate > usual else "may learn nothing"
        message = (
            f"training.learningRate is {rate:g}, where {spec.method} {'with' if spec.lora else 'without'} lora usually "
            f"takes about {usual:g}, so the model {effect}. Check the exponent, or remove the field."
        )
        found.append(warning(WarningReason.UNUSUAL_LEARNING_RATE, message))
    return found
