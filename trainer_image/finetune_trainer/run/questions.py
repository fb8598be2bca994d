"""The held-out rows as questions. They are kept as text, since each model that answers has a template of its own."""

import json

from finetune_api.base import Count, Document, Json
from finetune_trainer.run.records import Record
from finetune_trainer.runtime.redaction import with_secrets_restored

# A set of held-out rows is a folder with these files, and its tokens. That of dataset.eval is the prepared folder.
QUESTIONS_FILE = "questions.jsonl"
GROUPS_FILE = "groups.json"
PROMPTS_FILE = "held-out.prompts"


class Question(Document):
    """A held-out row: a prompt for a model to answer, and what the scorers compare its answer with."""

    rank: Count = 0  # in a seeded shuffle: evaluation.rows takes the lowest, so more rows keep those that were answered
    prompt: str | list[Json]  # a message with images has parts, and each image its number in the run's copy
    plain_prompt: str | None = None
    system: str | None = None
    tools: list[Json] | None = None
    template_args: Json | None = None
    expected: str | None = None  # less its reasoning
    has_outer_space: bool = False  # whether the row has white space at an end of it, which `expected` has lost
    expected_calls: list[Json] = []  # each with name and arguments
    is_by_teacher: bool = False  # whether dataset.teacher wrote the expected answer
    reasons: bool = False  # whether the expected answer has reasoning
    expected_tokens: Count = 0
    columns: Json = {}  # the row's others
    file: str | None = None
    line: Count | None = None  # or the row's number, in a table
    row: Count | None = None  # its place among the rows of its set, of which some may ask nothing
    copies: Count | None = None  # the same for rows whose prompts are near copies, in both sides of a run's split
    version: Count = 2  # 1 in a file that names none, whose run is scored as it was then

    @property
    def has_an_answer(self) -> bool:
        """A blank cell is none, or an empty reply would score as right. A run of version 1 keeps its scores."""
        return bool(self.expected or self.expected_calls) or (self.version == 1 and self.expected is not None)

    @property
    def answer_start(self) -> str:
        """What the prompt gives of the answer, for the model to go on from."""
        last = {} if isinstance(self.prompt, str) else self.prompt[-1]
        return str(last["content"]) if last.get("prefix") and last["role"] == "assistant" else ""

    @property
    def last_turn(self) -> str:
        """The text that is answered, to show to a person."""
        return last_turn_of(self.prompt)

    @property
    def images(self) -> list[int]:
        contents = [] if isinstance(self.prompt, str) else [each["content"] for each in self.prompt]
        return [part["number"] for each in contents if isinstance(each, list) for part in each if "number" in part]


class RowGroups(Record):
    """groups.json: which rows of a set are not independent of each other, and which row each sequence is of."""

    groups: list[Count]  # by row
    rows: list[Count]  # by sequence of tokens, since a long row has several


def last_turn_of(prompt: str | list[Json]) -> str:
    content = prompt if isinstance(prompt, str) else prompt[-1]["content"]
    return content if isinstance(content, str) else "".join(each.get("text", "[image]") for each in content)


def parse_questions(data: bytes, most: int | None = None) -> list[Question]:
    """The questions of a file, in the rows' order. `most` takes those with the lowest ranks."""
    lines = with_secrets_restored([json.loads(line) for line in data.splitlines()])
    questions = (Question.model_validate({"version": 1} | each) for each in lines)
    return [each for each in questions if most is None or each.rank < most]
