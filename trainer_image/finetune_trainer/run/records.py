"""The JSON files of a run folder. Users keep these, so a field may be added but never changed."""

from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError

from finetune_api.base import Count, Document, Json
from finetune_api.identity import OVERLAP
from finetune_api.protocol.job_file import Holder, JobFile
from finetune_api.spec import JobSpec
from finetune_api.spec.dataset import Dataset
from finetune_api.spec.model import Model
from finetune_api.status.facts import CheckpointLayout, Facts
from finetune_api.status.plan import Plan
from finetune_api.status.reports import Progress, Result
from finetune_api.status.warnings import Warnings
from finetune_trainer.runtime.files import checksum
from finetune_trainer.runtime.redaction import blanked

AutoClass = Literal["AutoModelForCausalLM", "AutoModelForImageTextToText"]


class Record(Document):
    """A JSON file of a run folder. A reader refuses a formatVersion that it does not know."""

    format_version: Literal[1] = 1

    @classmethod
    def if_valid(cls, data: bytes | None) -> Self | None:
        """None for a file that is absent or damaged, as one that a crash has cut short."""
        with suppress(ValidationError):
            return cls.model_validate_json(data or b"")
        return None


class ModelRecord(Document):
    """A model or an adapter, pinned so that every attempt trains from the same files."""

    uri: str
    fingerprint: str  # the commit of a model on the Hub
    files: dict[str, Count]  # with their sizes, where known


class TokenizerRecord(Document):
    """What prepare decided about the run's tokens."""

    added_ids: list[int] = []
    untrained_ids: list[int] = []  # that the base model never trained, and whose embeddings train beside an adapter
    stop_ids: list[int] = []
    chat: bool = False  # whether prompts go through the chat template


class Part(Document):
    """One source's stretch of the training file."""

    sequences: Count
    weight: float


class FileRecord(Document):
    """What a file is checked against before it is trusted."""

    size: Count
    checksum: str

    @classmethod
    def of(cls, path: Path) -> Self:
        return cls(size=path.stat().st_size, checksum=checksum(path))


class Origin(Record):
    """The job that made a run folder, with the folder's name. A copy under another name is no run of that job's."""

    namespace: str
    job: str
    run: str
    is_local: bool = False  # by `finetune run`, which knows nothing of a cluster's followers

    @classmethod
    def of(cls, job: JobFile, run: str) -> Self:
        return cls(namespace=job.namespace, job=job.name, run=run, is_local=job.is_local)


class Claim(Record):
    what: Json  # less its defaults; this is what makes the folder one run's and no other's


class RunRecord(Claim):
    """run.json: all that prepare decided, which every attempt keeps to."""

    created: str
    origin: Origin | None = None  # absent from an earlier release's
    resolved: Json
    model: ModelRecord
    adapter: ModelRecord | None = None  # lora.from
    teacher: ModelRecord | None = None  # distill.teacher
    # The next three default to what earlier releases did, so that their runs resume with the weights that they trained.
    auto_class: AutoClass = "AutoModelForCausalLM"
    trains_language_model_only: bool = False
    aligns_weights: bool = False  # whether ZeRO-1 and 2 pad each weight to 16 bytes, as its checkpoints then do
    needs_own_logits: bool = False  # the model does something to its logits that TRL's loss leaves out
    tokenizer: TokenizerRecord
    data_fingerprint: str
    rewards_fingerprint: str | None = None  # the SHA-256 of each file
    reward_columns: list[str] | None = None
    parts: list[Part]
    facts: Facts
    libraries: dict[str, str]
    warnings: Warnings = []
    warmup_steps: Count | None = None  # in place of the spec's, for a run that is too short for those
    prepared_files: dict[str, FileRecord] | None = None  # absent from an earlier release's
    took_new_inputs: bool = False  # whether it was prepared again because they had been replaced
    # What the manifest wrote in each field whose default has changed, or null. A run from before the change has no key.
    changed_defaults: Json = {}
    indifferent_to: list[str] = []  # those of these fields whose former and present default give this same run
    row_limit: Count | None = None  # the tokens of the longest row that its devices hold, if some rows had more

    @property
    def has_task(self) -> bool:
        """Whether prepare wrote the files of `run.task`, and split the rows by their prompts. Earlier ones did not."""
        return OVERLAP in self.changed_defaults


class ResultRecord(Result, Record):
    """result.json, which marks the run as finished."""

    warnings: Warnings = []


class Delivered(Record):
    """The size of each file of adapter/ and model/, as they were delivered."""

    folders: dict[str, dict[str, Count]] = {}
    owner: str | None = None  # the holder that trained it


class MetricsLine(Progress, Record):
    """A line of metrics.jsonl. It has an evalLoss only if that was measured at its step."""

    eval_loss_error: float | None = None  # its standard error, for a method whose evaluation samples


class HolderRecord(Holder, Record):
    """state/holder.json: the one attempt that may write to the folder."""


class Baseline(Record):
    """The eval loss and the answers to output.samples of the model before training."""

    eval_loss: float | None = None
    answers: dict[str, str] = {}


class PlanRecord(Plan, Record):
    """The last attempt's plan."""


class Position(Record):
    """The last step that was made, saved or not."""

    step: Count = 0
    lost_steps: Count = 0


class AttemptEntry(Document):
    """One start of the ranks. It has no ending while they run, nor if their pod vanished."""

    attempt: Count  # names its folder under logs/
    started: str
    first_step: Count | None = None  # absent if the ranks never got ready to train
    last_step: Count | None = None
    ended: str | None = None
    ending: str | None = None  # Succeeded, Stopped, or a failure's reason
    message: str | None = None


class Attempts(Record):
    attempts: list[AttemptEntry] = []


class Tally(Document):
    """Sums that Trainer would start again on a resume."""

    loss_sum: float = 0
    unreported_loss_sum: float = 0
    unreported_steps: Count = 0
    learning_rate: float | None = None
    grad_norm: float | None = None
    unreported_metrics: dict[str, tuple[float, Count]] = {}  # each sum, with the steps in it
    eval_losses: dict[int, float] = {}  # by step, in case metrics.jsonl is lost
    first_loss: float | None = None  # of the first step, which is still the base model's
    opening_loss: tuple[float, Count] = (0, 0)  # the sum over the run's first steps, with the steps in it
    closing_loss: tuple[float, Count] = (0, 0)  # the same of its last steps
    # For a method that samples: the same sums of its completions' mean squared reward. Earlier releases kept none.
    opening_squares: tuple[float, Count] = (0, 0)
    closing_squares: tuple[float, Count] = (0, 0)
    eval_errors: dict[int, float] = {}  # the standard errors of its eval losses
    idle_steps: Count = 0  # that changed no weight


class CommitMarker(Record):
    """A checkpoint's commit.json. It is written last, so a checkpoint without one is not whole."""

    step: Count
    layout: CheckpointLayout
    tally: Tally
    subfolder: str = ""
    files: dict[str, FileRecord]


class Judged(Record):
    """Marks a run whose result.json tells the whole state of its gate. Earlier releases wrote none."""

    is_exempt: bool = False  # an earlier release finished it, so it keeps its verdict if it is delivered again


class Published(Record):
    """The steps of publishing that are done, so that a retry repeats none."""

    pushed: dict[str, str] = {}  # the Hub's commits, and images by their digests
    registered: dict[str, str] = {}  # MLflow's versions
    publishers: dict[str, str] = Field(default={}, alias="turns")  # by alias, the last holder that published it there


class AliasMove(Record):
    run: str
    uri: str
    previous: str | None = None
    cause: Literal["publish", "revert", "promote"]
    time: str
    token: str  # random, so that a writer knows its own file
    is_done: bool = False


class AliasPointer(Record):
    run: str
    uri: str


def as_it_was_trained(ours: JobSpec | None, record: RunRecord) -> JobSpec:
    """The run may be another job's. Whether to trust a model's code is still this job's to say."""
    if ours is None:  # with no job, every other setting has its default
        ours = JobSpec.model_construct(model=Model.model_construct(), dataset=Dataset.model_construct())  # type: ignore[call-arg]
    theirs = record.resolved
    model = {"uri": record.model.uri, "quantization": theirs["model"].get("quantization", "none")}
    dataset = {
        "template": theirs["dataset"].get("template", "auto"),
        "template_args": theirs["dataset"].get("templateArgs", {}),
        "system_prompt": theirs["dataset"].get("systemPrompt"),
        "max_length": theirs["dataset"].get("maxLength"),
    }
    # Where they are this job's own, it has any secret in them that the record lacks.
    dataset = {name: each for name, each in dataset.items() if each != blanked(getattr(ours.dataset, name))}
    changes = {"model": ours.model.model_copy(update=model), "dataset": ours.dataset.model_copy(update=dataset)}
    return ours.model_copy(update=changes)
