"""What prepare learned of a run's task from its rows: the class labels, and a sample of the training rows."""

from pathlib import Path

from finetune_api.base import Count
from finetune_api.protocol.replies import ClassRows
from finetune_trainer.run.folder import StoredRun
from finetune_trainer.run.records import Record
from finetune_trainer.runtime.redaction import with_secrets_referenced, with_secrets_restored

# In the prepared folder. An earlier release wrote none of them.
TASK_FILE = "task.json"
TRAINED_PROMPTS_FILE = "trained.prompts"
SAMPLE_FOLDER = "sample"  # it has the files of a set of held-out rows
MOST_SAMPLED_ROWS = 10_000


Classes = dict[str, list[ClassRows]]  # by the metric that compares the labels, with the largest class first


class Task(Record):
    """task.json."""

    classes: Classes = {}
    sampled_rows: Count = 0
    has_examples: bool = False  # whether the sample has rows that can be shown to a model in a prompt
    unknown_runs: list[str] = []  # that this one went on from, and whose training rows could not be read

    def save_in(self, folder: Path) -> None:
        safe = Task.model_validate(with_secrets_referenced(self.to_json()))
        (folder / TASK_FILE).write_text(safe.model_dump_json(), encoding="utf-8")


def read_task(folder: StoredRun) -> Task:
    task = folder.read(f"prepared/{TASK_FILE}", Task)
    return Task.model_validate(with_secrets_restored(task.to_json())) if task else Task()
