"""Which of a run's inputs have been replaced since it was prepared."""

from collections.abc import Callable
from contextlib import suppress

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError
from finetune_api.spec.uris import parse_uri
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.data.readers.sources import data_fingerprint, open_sources
from finetune_trainer.inputs.model_files import changed_since_the_run_began, resolve_adapter, resolve_model
from finetune_trainer.inputs.teacher_model import resolve_teacher
from finetune_trainer.run.code_files import read_rewards, rewards_fingerprint
from finetune_trainer.run.records import ModelRecord, RunRecord

_FIELDS = {
    "model": "model.uri",
    "dataset": "dataset",
    "adapter": "lora.from",
    "rewards": "grpo.rewards",
    "teacher": "distill.teacher.uri",
}


def changed_inputs(job: JobFile, record: RunRecord, *, follow_the_hub: bool = False) -> list[str]:
    """The run has its own copy of all but the models, so an input that is out of reach is no fault.

    A model on the Hub is pinned to its commit, and so counts only with `follow_the_hub`.
    """
    model = job.spec.model

    def is_replaced(pinned: ModelRecord | None, resolve: Callable[[], ModelRecord | None]) -> bool:
        if not pinned or (parse_uri(pinned.uri).scheme == "hf" and not follow_the_hub):
            return False
        found = resolve()
        return not found or found.fingerprint != pinned.fingerprint

    def dataset_changed() -> bool:
        training, evaluation = open_sources(job)
        if job.spec.evaluates and evaluation:  # the evaluation takes those rows as they are now
            return not record.data_fingerprint.startswith(f"{data_fingerprint(training, [])}+")
        return data_fingerprint(training, evaluation) != record.data_fingerprint

    checks: dict[str, Callable[[], bool]] = {
        "model": lambda: is_replaced(record.model, lambda: resolve_model(job, "model.uri", model.uri, model.revision)),
        "teacher": lambda: is_replaced(record.teacher, lambda: resolve_teacher(job)),
        "dataset": dataset_changed,
        "adapter": lambda: resolve_adapter(job) != record.adapter,
        "rewards": lambda: rewards_fingerprint(read_rewards(job)) != record.rewards_fingerprint,
    }
    changed = []
    for name, has_changed in checks.items():
        with suppress(JobError):
            if has_changed():
                changed.append(name)
    return changed


def changed_model(changed: list[str], record: RunRecord) -> JobError | None:
    """The run has no copy of its model or its teacher, so a checkpoint cannot go on once either is replaced."""
    pinned = {"model": record.model, "teacher": record.teacher}
    errors = (changed_since_the_run_began(each, _FIELDS[name]) for name in changed if (each := pinned.get(name)))
    return next(errors, None)


def describe_changes(changed: list[str]) -> str:
    return f"The files behind {' and '.join(_FIELDS[name] for name in changed)} have changed since the run was prepared"


def changes_are_ignored(changed: list[str]) -> JobWarning:
    return warning(
        WarningReason.INPUTS_CHANGED,
        f"{describe_changes(changed)}. The run goes on with its copy of the earlier ones, and ignores the new. Change "
        "trigger to train on those from the start.",
    )
