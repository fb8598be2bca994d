"""How `finetune runs`, `promote` and `chat` talk to the trainer: a request goes in, and JSON lines come out."""

from typing import Literal

from finetune_api.base import Count, Document, Json
from finetune_api.reports import Result

MODULE = "finetune_trainer.commands"


class Request(Document):
    """job.json names the output and the run."""

    command: Literal["runs", "promote", "chat"]
    alias: str | None = None
    force: bool = False
    is_of_the_spec: bool = False  # the run is the one that the spec trains, whose folder may have a further suffix
    base: bool = False
    max_new_tokens: Count | None = None


class RunSummary(Document):
    name: str
    uri: str
    """The run folder."""
    created: str
    settings: Json
    """What is trained, by field, such as training.learningRate."""
    aliases: list[str] = []
    """Those that lead to it."""
    eval_rows_digest: str | None = None
    """The same for runs that held out the same rows."""
    scores: dict[str, float] = {}
    """The tuned model's, by metric. A run with no evaluation still has evalLoss."""
    result: Result | None = None
    """Absent until it has finished training."""


class Reply(Document):
    error: str | None = None
    runs: list[RunSummary] | None = None
    promoted: str | None = None  # the run's name
    previous: str | None = None  # the run that the alias led to
    note: str | None = None  # what else the user should know of a promotion
    text: str | None = None  # the next piece of an answer
    is_last: bool = True
