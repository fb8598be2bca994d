"""How a finished run's gate stands, also for a run that an earlier release finished."""

from finetune_api.status.reports import Gate, Result
from finetune_trainer.run.aliases import alias_target
from finetune_trainer.run.comparison import COMPARED
from finetune_trainer.run.folder import RunFolder, StoredRun
from finetune_trainer.run.held_out import FOLDER
from finetune_trainer.run.records import Judged

_JUDGED = "state/judged.json"
EARLIER_SCORES = "Its scores are those of an earlier evaluation."


def unchecked_gate() -> Gate:
    return Gate(passed=False, unchecked=True, failures=["Its gate has not been checked."])


def alias_note(folder: RunFolder) -> str | None:
    """A run that was published may fail its gate later, after an edit of the evaluation. Its alias does not move."""
    job = folder.job
    if job.spec.output.alias and alias_target(folder.output, job.spec.output.alias) == job.run_name:
        return "It was published before, and its alias still leads to it. `finetune promote` moves that to another run."
    return None


def stored_gate(folder: StoredRun, result: Result) -> Gate | None:
    """Earlier releases noted no gate until it was checked, so there an evaluation that never ended stands for one."""
    if result.gate or result.scores:
        return result.gate
    is_unknown = folder.store.entries(FOLDER) and not (folder.store.info(_JUDGED) or folder.store.info(COMPARED))
    return unchecked_gate() if is_unknown else None


def is_exempt(folder: RunFolder) -> bool:
    """Whether the run was finished before ruined runs were held back, and so keeps the verdict that it had."""
    return (folder.read(_JUDGED, Judged) or Judged()).is_exempt


def mark_judged(folder: RunFolder, *, is_exempt: bool) -> None:
    """The first note stands."""
    folder.store.create(_JUDGED, Judged(is_exempt=is_exempt).model_dump_json().encode())
