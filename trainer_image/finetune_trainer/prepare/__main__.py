"""Runs one of prepare's programs as a child of the agent. Each is imported only once its output goes to its log."""

import sys
from functools import partial
from pathlib import Path

from finetune_api.reasons import JobError, Reason
from finetune_api.status.reports import Outcome
from finetune_trainer.inputs.model_files import resolve_model
from finetune_trainer.patches.lazy_imports import importing
from finetune_trainer.prepare.libraries import choose_for_its_rows, choose_for_the_model
from finetune_trainer.process.child import run_as_child
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.runtime.channel import AgentChannel


def _prepare(channel: AgentChannel) -> Outcome:
    from finetune_trainer.prepare.folder import prepare_folder

    return prepare_folder(channel)


def _check(channel: AgentChannel) -> Outcome:
    from finetune_trainer.prepare.scheduled_run import check_inputs

    return check_inputs(channel)


def survey(channel: AgentChannel) -> Outcome:
    job = channel.job()
    resolve = partial(resolve_model, job, "model.uri", job.spec.model.uri, job.spec.model.revision)
    try:
        model = resolve()
    except JobError as error:
        if error.reason != Reason.INVALID_MODEL:
            raise
        model = resolve(weights=False)
    with importing():
        choose_for_the_model(job, model)
        from finetune_trainer.prepare.survey import survey_model

    return survey_model(channel, model)


def _preview(channel: AgentChannel) -> Outcome:
    job, (rows, file) = channel.job(), sys.argv[2:]
    model = resolve_model(job, "model.uri", job.spec.model.uri, job.spec.model.revision, weights=False)
    with importing():
        choose_for_its_rows(job, model)
        from finetune_trainer.prepare.preview import preview

    Path(file).write_text(preview(channel, model, int(rows)).model_dump_json(), encoding="utf-8")
    return Outcome(kind="Prepared")


def measure(channel: AgentChannel) -> Outcome:
    """Finds the smallest device's memory, for a plan that was made without knowing it."""
    from finetune_trainer.devices.device import open_device  # it imports torch

    spec = channel.job().spec
    sizes = [open_device(spec, index).memory_bytes() for index in range(spec.compute.devices_per_node)]
    return Outcome(kind="Measured", device_bytes=min(sizes))


def check_devices(channel: AgentChannel) -> Outcome:
    """Comes before `finetune run` prepares a job, which may take an hour. A finished run may need no device."""
    return Outcome(kind="Measured") if RunFolder(channel.job()).result() else measure(channel)


_PROGRAMS = {
    "check": _check,
    "prepare": _prepare,
    "survey": survey,
    "preview": _preview,
    "measure": measure,
    "devices": check_devices,
}

if __name__ == "__main__":
    run_as_child(sys.argv[1], _PROGRAMS[sys.argv[1]])
