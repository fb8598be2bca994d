"""Finds the run of a scheduled job for its inputs as they are now. It writes nothing, and needs no torch."""

import itertools
from dataclasses import dataclass
from typing import Self

from finetune_api.identity import changed_defaults, digest, run_name
from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError
from finetune_api.status.reports import Outcome
from finetune_trainer.data.readers.sources import data_fingerprint, open_source
from finetune_trainer.inputs.model_files import resolve_adapter, resolve_model
from finetune_trainer.inputs.teacher_model import resolve_teacher
from finetune_trainer.run.code_files import read_rewards, rewards_fingerprint
from finetune_trainer.run.folder import Output
from finetune_trainer.run.own_folder import runs_of_a_schedule
from finetune_trainer.run.records import RunRecord
from finetune_trainer.runtime.channel import AgentChannel


@dataclass(frozen=True)
class _Inputs:
    """The fingerprints of what a run trains on. A held-out source of its own is not among them."""

    model: str
    rows: str
    adapter: str | None
    rewards: str | None
    teacher: str | None

    @classmethod
    def of(cls, job: JobFile) -> Self:
        model, sources, adapter = job.spec.model, job.spec.dataset.training_sources, resolve_adapter(job)
        return cls(
            model=resolve_model(job, "model.uri", model.uri, model.revision).fingerprint,
            rows=data_fingerprint([open_source(job, *each) for each in sources.items()], []),
            adapter=adapter.fingerprint if adapter else None,
            rewards=rewards_fingerprint(read_rewards(job)),
            teacher=teacher.fingerprint if (teacher := resolve_teacher(job)) else None,
        )

    def are_those_of(self, record: RunRecord) -> bool:
        theirs = record.model.fingerprint, record.adapter and record.adapter.fingerprint, record.rewards_fingerprint
        has_the_rows = f"{record.data_fingerprint}+".startswith(f"{self.rows}+")
        has_the_teacher = (record.teacher and record.teacher.fingerprint) == self.teacher
        return has_the_rows and has_the_teacher and theirs == (self.model, self.adapter, self.rewards)


def check_inputs(channel: AgentChannel) -> Outcome:
    job = channel.job()
    output, stem = Output(job, job.spec.output.uri), run_name(job.namespace, job.name, job.spec)
    name = _run_for_the_inputs(job, output, stem)
    is_trained = output.run(name).store.info("result.json") is not None
    return Outcome(kind="Checked", run_suffix=name.removeprefix(stem), is_trained=is_trained)


def _run_for_the_inputs(job: JobFile, output: Output, stem: str) -> str:
    written = changed_defaults(job.spec)
    runs = runs_of_a_schedule(output, stem, written)
    newest = next(iter(runs), None) if job.takes_newest_run else None
    try:
        inputs = _Inputs.of(job)
    except JobError:
        if newest:  # which has its own copy of them
            return newest
        raise
    same = [name for name, record in runs.items() if inputs.are_those_of(record)]
    if found := job.run_name if job.run_name in same else next(iter(same), newest):
        return found
    # A name may be taken by a run whose inputs changed between their check and prepare.
    names = (f"{stem}-{digest([vars(inputs), written, turn])}" for turn in itertools.count())
    return next(name for name in names if name not in runs)
