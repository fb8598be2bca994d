"""The sets of rows that a run's models are scored on: dataset.eval, and each suite."""

from dataclasses import dataclass

from finetune_api.base import Document
from finetune_trainer.run.folder import RunFolder, StoredRun
from finetune_trainer.run.questions import GROUPS_FILE, QUESTIONS_FILE, Question, RowGroups, parse_questions
from finetune_trainer.run.records import Record
from finetune_trainer.run.task import SAMPLE_FOLDER

FOLDER = "evaluation"
SETS = f"{FOLDER}/sets.json"
PREPARED, SAMPLE = "prepared", f"prepared/{SAMPLE_FOLDER}"


class KeptSet(Document):
    """A set of rows that was read after the run was prepared: a suite, or dataset.eval once it was corrected."""

    settings: str  # a digest of how it is read
    folder: str  # named by a digest of that and of its files
    notes: list[str] = []  # on the rows that were left out


class KeptSets(Record):
    """evaluation/sets.json."""

    sets: dict[str, KeptSet] = {}  # by the suite's name, or "" for dataset.eval


@dataclass(frozen=True)
class HeldOut:
    """One set of rows, with the questions that are answered of it."""

    suite: str  # "" for dataset.eval
    folder: str  # within the run folder
    questions: list[Question]
    groups: RowGroups | None  # an earlier release noted none
    notes: list[str]

    def group_of(self, row: int | None, otherwise: int) -> int:
        return self.groups.groups[row] if self.groups and row is not None else otherwise


def kept_sets(folder: StoredRun) -> dict[str, KeptSet]:
    return (folder.read(SETS, KeptSets) or KeptSets()).sets


def read_set(folder: StoredRun, suite: str, name: str, most: int | None, notes: list[str] | None = None) -> HeldOut:
    """The set in the folder `name`, with at most so many of its questions."""
    if (data := folder.store.read(f"{name}/{QUESTIONS_FILE}")) is None:
        raise folder.damaged(f"{name}/{QUESTIONS_FILE} is gone")
    groups = folder.read(f"{name}/{GROUPS_FILE}", RowGroups)
    return HeldOut(suite, name, parse_questions(data, most), groups, notes or [])


def read_sets(folder: RunFolder) -> list[HeldOut]:
    """Those that the job's evaluation takes, with dataset.eval first.

    A suite that was added during training is left out until prepare has read it, which it does before publishing.
    """
    spec, kept = folder.job.spec, kept_sets(folder)
    if not (spec.evaluation and spec.evaluates):
        return []
    kept.setdefault("", KeptSet(settings="", folder=PREPARED))
    most, names = spec.evaluation.rows, [name for name in spec.evaluation.suite_names if name in kept]
    return [read_set(folder, name, kept[name].folder, most, kept[name].notes) for name in names]
