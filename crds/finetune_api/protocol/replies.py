"""What the trainer answers to a command's request: lines of standard output, each with a type's name and its JSON."""

import base64
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from pydantic import ValidationError

from finetune_api.base import Count, Document, Json
from finetune_api.status.reports import Result, Score
from finetune_api.status.warnings import Warnings

R = TypeVar("R", bound=Document)
Send = Callable[[Document], None]
_LONGEST_LINE = 2**16
_PART_CHARACTERS = 8000  # a container runtime may split a longer line, and put another stream's between the halves


class Refusal(Document):
    """The answer to any request that cannot be met. The message names the cure."""

    message: str


class RunSummary(Document):
    """One run under an output, as `finetune runs` lists it."""

    name: str
    uri: str
    """The run folder."""
    created: str
    settings: Json
    """What is trained, by field, such as training.learningRate."""
    aliases: list[str] = []
    """The aliases that lead to the run."""
    eval_rows_digest: str | None = None
    """A digest that is the same for runs that held out the same rows."""
    scores: dict[str, float] = {}
    """The tuned model's scores, by metric. A run with no evaluation still has evalLoss."""
    result: Result | None = None
    """The result, or None until the run has finished training."""


class RunList(Document):
    """The runs under an output, the oldest first."""

    runs: list[RunSummary]


class Promotion(Document):
    """An alias has been moved."""

    run: str
    previous: str | None = None  # the run that the alias led to
    note: str | None = None  # what else the user should know


class LogLine(Document):
    """One line of a job's logs, from a pod or from the run folder."""

    source: str  # such as attempt-2/rank-0
    text: str


class LogsEnd(Document):
    """Follows the last LogLine. The count shows whether the kubelet has rotated any away."""

    lines: Count


class ChatReady(Document):
    """The model has loaded, or has finished its answer, and waits for a question."""


class AnswerPiece(Document):
    """The next piece of the model's answer."""

    text: str


class AnswerProgress(Document):
    """How many of a file's answers have been given, by all of the models that are asked."""

    done: Count
    total: Count


class OutputLines(Document):
    """The next rows of a command's JSON Lines. An empty list ends them."""

    rows: list[Json]


class ClassScore(Document):
    """How the tuned model does on one class."""

    label: str
    trained: Count | None = None  # the training rows that have it, if that is known
    rows: Count
    right: Count
    answered: Count  # the rows that were answered with it, rightly or not
    mistaken_for: list[tuple[str | None, Count]] = []  # the commonest first. None is an answer that is no label

    @property
    def recall(self) -> float | None:
        return self.right / self.rows if self.rows else None

    @property
    def precision(self) -> float | None:
        return self.right / self.answered if self.answered else None

    @property
    def f1(self) -> float | None:
        return 2 * self.right / (self.rows + self.answered) if self.rows else None


class Evaluated(Document):
    """The scores of a model on a file of rows. A served model's stand under `tuned`."""

    scores: list[Score]
    classes: dict[str, list[ClassScore]] = {}
    """For each metric whose answers are labels, its classes, the weakest first."""
    notes: list[str] = []
    """What a reader should know, such as that some rows were left out."""


class Stretch(Document):
    """Neighbouring tokens of a row, of which all or none are learned."""

    text: str
    trained: bool


class Example(Document):
    """One row, as the model reads it."""

    text: str
    trained: str
    stretches: list[Stretch]
    images: list[tuple[Count, Count]] = []  # the width and the height of each
    is_good: bool | None = None  # its mark, for KTO


class ClassRows(Document):
    """One class label, and the rows on each side that have it."""

    label: str
    trained: Count = 0
    held_out: Count = 0


class TwoAnswers(Document):
    """A prompt, with its near copies, that the rows answer in more than one way."""

    prompt: str
    answers: dict[str, list[str]]  # each with the files and lines of its rows


class Preview(Document):
    """A job's rows as `finetune data` shows them: their counts, and the first few."""

    format: str
    rows: Count
    dropped: Count
    truncated: Count
    longest_row: Count | None = None  # in tokens, if a few rows may be dropped for the devices' sake
    images: Count = 0
    image_tokens: Count = 0
    held_out_rows: Count = 0
    good_rows: Count | None = None  # of `rows`, for KTO
    teacher_requests: Count | None = None  # the most that a run would make
    repeated_rows: Count = 0  # whose prompt an earlier row has too
    near_copies: Count = 0  # the further rows whose prompt is nearly that of an earlier row
    classes: dict[str, list[ClassRows]] = {}  # by the metric that compares the labels
    prompts_with_two_answers: Count = 0  # among at most 10,000 rows of each side
    two_answers: list[TwoAnswers] = []  # the first few
    examples: list[Example]
    warnings: Warnings = []


class _Part(Document):
    """One line of a long reply. That is compressed, since the kubelet drops the start of a log of over 10 MiB."""

    part: Count
    parts: Count
    data: str


def encode(reply: Document) -> list[str]:
    """The lines that carry a reply."""
    line = f"{type(reply).__name__} {reply.model_dump_json(exclude_none=True)}"
    if len(line) <= _LONGEST_LINE:
        return [line]
    packed = base64.b64encode(zlib.compress(line.encode())).decode()
    pieces = [packed[start : start + _PART_CHARACTERS] for start in range(0, len(packed), _PART_CHARACTERS)]
    return [encode(_Part(part=index, parts=len(pieces), data=each))[0] for index, each in enumerate(pieces)]


def decode(lines: Iterable[str], *types: type[R]) -> Iterator[R | Refusal | str]:
    """The replies of those types, and each other line as it is. It reads no line ahead, so a chat can use it."""
    known: list[type[R | Refusal | _Part]] = [*types, Refusal, _Part]
    by_name = {each.__name__: each for each in known}

    def parse(line: str) -> R | Refusal | _Part | str:
        name, _, body = line.partition(" ")
        try:
            return by_name[name].model_validate_json(body)
        except (KeyError, ValidationError):
            return line

    pieces: list[str] = []
    for reply in map(parse, lines):
        if isinstance(reply, _Part):
            pieces = [*pieces, reply.data] if reply.part else [reply.data]
            if len(pieces) == reply.part + 1 == reply.parts:
                reply, pieces = parse(zlib.decompress(base64.b64decode("".join(pieces))).decode()), []
        if not isinstance(reply, _Part):
            yield reply
    if pieces:
        yield Refusal(
            message="The pod's log has only a part of the list. Try again, or mount the claim and pass --claim."
        )
