"""What a command asks of the trainer, on the user's machine or in a short-lived pod.

The trainer's `MODULE` is started with a folder of files. request.json has the request. Beside it is place.json, for a
request about stored runs, or the files of `job_file`, for one about a job. The answer comes as `replies`.
"""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, TypeAdapter

from finetune_api.base import Count, Document, Json
from finetune_api.protocol.job_file import Workspace

MODULE = "finetune_trainer.commands"
REQUEST_FILE = "request.json"
PLACE_FILE = "place.json"


class Place(Workspace):
    """An output, and a run under it. That is all that the trainer needs to open stored runs."""

    output: str
    run: str = ""  # its folder's name, or an alias
    changed_defaults: Json | None = None  # of a manifest that names the run, whose folder may have a further suffix
    is_scheduled: bool = False  # whether that manifest has a schedule, and so names the newest of its runs
    cache: str | None = None  # that manifest's cache.uri

    @property
    def cache_uri(self) -> str | None:
        return self.cache


class PlaceRequest(Document):
    """A request about the runs at a place."""

    writes: ClassVar[bool] = False  # whether a pod must mount the output's claim for writing
    command: str


class ListRuns(PlaceRequest):
    """Asks for a RunList."""

    command: Literal["runs"] = "runs"


class Promote(PlaceRequest):
    """Asks to move an alias to the run, and for a Promotion."""

    writes = True
    command: Literal["promote"] = "promote"
    alias: str
    force: bool = False


class ReadLogs(PlaceRequest):
    """Asks for each LogLine that is left after these filters, and then a LogsEnd."""

    command: Literal["logs"] = "logs"
    attempt: Count | None = None
    rank: Count | None = None
    tail: Count | None = None


class Chat(PlaceRequest):
    """Asks for a ChatReady. Each line of input is then a conversation, and gets AnswerPieces and a ChatReady."""

    command: Literal["chat"] = "chat"
    base: bool = False
    max_new_tokens: Count
    spec: Json | None = None  # a manifest's, which may trust the model's code


class ServedModel(Document):
    """A model at a server with OpenAI's chat API."""

    uri: str
    name: str


class AnswerRows(PlaceRequest):
    """Asks a model about a file's rows: the run's, or a served one, for which the run only tells how to read them.

    The replies are AnswerProgress and OutputLines, and for `evaluate` at last an Evaluated.
    """

    command: Literal["evaluate", "predict"]
    file: str
    served: ServedModel | None = None
    max_new_tokens: Count | None = None
    rows: Count | None = None  # the most that are scored
    scorers: list[str] = []  # the types of those to use in place of the run's
    only_tuned: bool = False
    spec: Json | None = None  # a manifest's, which may trust the model's code


Step = Literal["devices", "survey", "check", "prepare", "train", "publish"]


class RunStep(Document):
    """Asks for one step of a job, under the agent as in a pod, and for its Outcome."""

    command: Literal["run"] = "run"
    step: Step


class PreviewRows(Document):
    """Asks for a Preview of a job's first rows, unless that fails, and then the Outcome."""

    command: Literal["data"] = "data"
    rows: Count


AnyPlaceRequest = ListRuns | Promote | ReadLogs | Chat | AnswerRows
JobRequest = RunStep | PreviewRows
Request = AnyPlaceRequest | JobRequest


def parse_request(data: bytes) -> Request:
    adapter: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="command")])
    return adapter.validate_json(data)
