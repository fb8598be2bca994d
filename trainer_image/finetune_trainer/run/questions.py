"""The held-out rows as questions. They are kept as text, since each model that answers has a template of its own."""

import json

from finetune_api.base import Count, Document, Json
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.runtime.redaction import with_secrets_restored

QUESTIONS_FILE = "questions.jsonl"  # in the prepared folder


class Question(Document):
    """A held-out row: a prompt for a model to answer, and what the scorers compare its answer with."""

    rank: Count = 0  # in a seeded shuffle: evaluation.rows takes the lowest, so more rows keep those that were answered
    prompt: str | list[Json]  # a message with images has parts, and each image its number in the run's copy
    plain_prompt: str | None = None
    system: str | None = None
    tools: list[Json] | None = None
    template_args: Json | None = None
    expected: str | None = None  # less its reasoning
    expected_calls: list[Json] = []  # each with name and arguments
    reasons: bool = False  # whether the expected answer has reasoning
    expected_tokens: Count = 0
    columns: Json = {}  # the row's others
    version: Count = 2  # 1 in a file that names none, whose run is scored as it was then

    @property
    def answer_start(self) -> str:
        """What the prompt gives of the answer, for the model to go on from."""
        last = {} if isinstance(self.prompt, str) else self.prompt[-1]
        return str(last["content"]) if last.get("prefix") and last["role"] == "assistant" else ""

    @property
    def images(self) -> list[int]:
        contents = [] if isinstance(self.prompt, str) else [each["content"] for each in self.prompt]
        return [part["number"] for each in contents if isinstance(each, list) for part in each if "number" in part]


def read_questions(folder: RunFolder) -> list[Question] | None:
    """Those that the job's evaluation takes, in the rows' order. None for a run that has kept none."""
    assert folder.job.spec.evaluation
    if (data := folder.store.read(f"prepared/{QUESTIONS_FILE}")) is None:
        return None
    lines = with_secrets_restored([json.loads(line) for line in data.splitlines()])
    questions = (Question.model_validate({"version": 1} | each) for each in lines)
    return [each for each in questions if each.rank < folder.job.spec.evaluation.rows]
