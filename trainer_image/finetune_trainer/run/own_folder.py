"""Keeps apart runs that have one hash: those of a schedule, and one with a field's former default from one without."""

import re
from contextlib import suppress

from finetune_api.base import Json
from finetune_api.identity import OVERLAP, folder_suffixes
from finetune_api.reasons import JobError, Reason
from finetune_api.status.reports import RUN_SUFFIX
from finetune_trainer.run.folder import Output, StoredRun
from finetune_trainer.run.records import RunRecord


def suffix_of_own_folder(folder: StoredRun, record: RunRecord | None, written: Json, *, may_move: bool) -> str | None:
    """What a run must add to the name of this folder, whose run.json is `record`. None if the folder is its own.

    `written` is the run's `changed_defaults`. A run whose folder runName has named may not move.
    """
    name = folder.name
    taken = [f"-{part}" for part in name.split("-")[-len(written) :]]
    free = {field: suffix for field, suffix in folder_suffixes(written).items() if may_move and suffix not in taken}
    if record is None:  # the folder that it once made way for may have been deleted
        return next((suffix for suffix in free.values() if _has_a_run(folder.sibling(name + suffix))), None)
    for field, ours in written.items():
        theirs = record.changed_defaults.get(field, ours)  # a run from before the change keeps its settings
        if field == OVERLAP:  # which, unlike the others, can also be written with its present default
            theirs, ours = (theirs or "remove", ours or "remove") if record.has_task else ("keep", ours or "keep")
        if theirs != ours and field not in record.indifferent_to:
            if field in free:
                return free[field]
            message = f"{folder.uri} holds another run, whose {field} is {'unset' if theirs is None else theirs}."
            raise JobError(Reason.OUTPUT_CONFLICT, f"{message} Change runName or output.uri, or move that folder away.")
    return None


def resolve_run_name(output: Output, name: str, written: Json) -> str:
    """The name of the folder that prepare takes for the run `name`, whose `changed_defaults` are `written`."""
    folder = output.run(name)
    suffix = suffix_of_own_folder(folder, folder.read("run.json", RunRecord), written, may_move=True)
    return resolve_run_name(output, name + suffix, written) if suffix else name


def runs_of_a_schedule(output: Output, name: str, written: Json) -> dict[str, RunRecord]:
    """The runs whose folders add a suffix to `name` or none, and which have those `changed_defaults`; newest first."""
    found = {}
    for each in output.store.entries(""):
        if re.fullmatch(f"{re.escape(name)}({RUN_SUFFIX})", each):
            record = RunRecord.if_valid((folder := output.run(each)).store.read("run.json"))
            with suppress(JobError):  # its settings differ
                if record and not suffix_of_own_folder(folder, record, written, may_move=False):
                    found[each] = record
    return dict(sorted(found.items(), key=lambda item: item[1].created, reverse=True))


def _has_a_run(folder: StoredRun) -> bool:
    with suppress(JobError, OSError):  # the job's rights may end at its own folder
        return folder.store.info("run.json") is not None
    return False
