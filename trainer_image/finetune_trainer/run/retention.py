"""Deletes a job's old runs, for output.keepRuns. It may be killed at any point, and the next pass goes on."""

import logging
import re

from finetune_api.identity import what_is_trained
from finetune_api.reasons import JobError, Reason, gist
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.run.aliases import Alias, alias_target
from finetune_trainer.run.comparison import damage_to_result
from finetune_trainer.run.folder import Output, RunFolder, StoredRun
from finetune_trainer.run.gate_state import stored_gate
from finetune_trainer.run.progress import ATTEMPTS
from finetune_trainer.run.records import Attempts, Origin, RunRecord
from finetune_trainer.runtime.redaction import stands_for

logger = logging.getLogger(__name__)

# Written first and removed last. It has the run's origin, so a folder that has lost its run.json is still known.
_DELETING = "deleting.json"
_RESULT = "result.json"


def delete_old_runs(folder: RunFolder) -> list[JobWarning]:
    """Fails no job: what it cannot delete is a warning."""
    job = folder.job
    if not job.spec.output.keep_runs or job.needed_runs is None:
        return []
    try:
        for run in _unneeded_runs(folder, job.spec.output.keep_runs, set(job.needed_runs)):
            logger.info(f"Deleting {run.uri}, since output.keepRuns is {job.spec.output.keep_runs}.")
            run.store.write(_DELETING, Origin.of(job, run.name).model_dump_json().encode())
            _clear(run)
        if job.spec.output.alias:
            Alias(folder.output, job.spec.output.alias).forget_old_moves()
    except (JobError, OSError) as error:
        message = f"output.keepRuns: older runs could not be deleted: {gist(error, 300)} The next run tries again."
        return [warning(WarningReason.RUNS_NOT_DELETED, message)]
    return []


def settle_a_deletion(folder: RunFolder) -> None:
    """For a job that is back at a run whose deletion has begun. If its result is there, nothing is gone yet."""
    if not folder.store.info(_DELETING):
        return
    if folder.store.info(_RESULT):
        folder.store.remove(_DELETING)
    else:
        _clear(folder)


def _clear(run: StoredRun) -> None:
    run.store.remove(_RESULT)
    for name in set(run.store.entries("")) - {_DELETING}:
        run.store.remove(name)
    if left := set(run.store.entries("")) - {_DELETING}:  # the marker stays, so that the next pass tries again
        raise JobError(Reason.OUTPUT_NOT_WRITABLE, f"{run.uri}/{min(left)} cannot be removed.")
    run.output.store.remove(run.name)


def _unneeded_runs(folder: RunFolder, keep: int, needed: set[str]) -> list[StoredRun]:
    job, output = folder.job, folder.output
    names = (name for name in output.store.entries("") if not name.startswith(".") and name != "lost+found")
    targets = {name: alias_target(output, name) for name in names}
    records = {name: _record(output, name) for name, target in targets.items() if target is None}
    ours = {name: each for name, each in records.items() if each and each.origin == Origin.of(job, name)}
    begun = [name for name in records if _origin_of_a_deletion(output.run(name)) == Origin.of(job, name)]
    ended = [name for name in ours if name not in begun and _has_ended(folder, name, ours[name])]
    ended.sort(key=lambda name: (name == folder.name, ours[name].created), reverse=True)

    needed = needed | {folder.name, *filter(None, targets.values()), *ended[:keep]}
    needed |= {next((name for name in ended if _has_passed(output.run(name))), folder.name)}
    # A base is named by any form of URI or path, so every part of one counts.
    bases = (base for each in records.values() if each for base in (each.model, each.adapter, each.teacher) if base)
    needed |= {part for base in bases for part in re.split("/+", base.uri)}
    return [output.run(name) for name in [*begun, *reversed(ended)] if name not in needed]


def _has_ended(folder: RunFolder, name: str, record: RunRecord) -> bool:
    """Whether a run has finished or failed. One that an edit has interrupted can still be resumed by a revert."""
    run = folder.sibling(name)
    if run.store.info(_RESULT):
        return True
    if name == folder.name:
        return False
    if folder.job.spec.schedule and stands_for(record.what, what_is_trained(folder.job.spec)):
        return True  # the schedule has left it behind, which it does only with a run that has ended
    attempts = (Attempts.if_valid(run.store.read(ATTEMPTS)) or Attempts()).attempts
    return bool(attempts) and attempts[-1].ending not in (None, "Stopped", "Succeeded")


def _has_passed(run: StoredRun) -> bool:
    if damage_to_result(run) or not (result := run.result()):
        return False
    gate = stored_gate(run, result)
    return gate is None or gate.passed


def _record(output: Output, name: str) -> RunRecord | None:
    return RunRecord.if_valid(output.run(name).store.read("run.json"))


def _origin_of_a_deletion(run: StoredRun) -> Origin | None:
    return Origin.if_valid(run.store.read(_DELETING))
