"""What the pods tell the operator. It is untrusted input, so every field is bounded."""

from typing import Annotated, Literal

from pydantic import Field

from finetune_api.base import Count, Document
from finetune_api.spec.evaluation import MAX_METRIC_CHARACTERS, MAX_RULES
from finetune_api.spec.output import MAX_SAMPLES
from finetune_api.spec.uris import ResultKind
from finetune_api.status.facts import Facts
from finetune_api.status.warnings import Warnings

MAX_OUTCOME_BYTES = 2048  # a pod of six containers leaves each that much of a termination message
MAX_REPORT_BYTES = 65536
Text = Annotated[str, Field(max_length=2048)]
Word = Annotated[str, Field(max_length=64, pattern=r"^[A-Za-z]+$")]
Timestamp = Annotated[str, Field(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}Z$")]
MetricName = Annotated[str, Field(max_length=80)]


class Progress(Document):
    step: Count
    """Optimizer steps made."""
    total_steps: Count
    """Optimizer steps in the run."""
    percent: Annotated[int, Field(ge=0, le=100)]
    """step / totalSteps."""
    epoch: float | None = None
    """Passes over the rows."""
    loss: float | None = None
    """The mean training loss of the steps since the last line of metrics.jsonl."""
    eval_loss: float | None = None
    """The last evaluation's loss per token; for dpo, per pair; for grpo, the mean reward, negated."""
    eval_step: Count | None = None
    """The step of the last evaluation; 0 is before training."""
    learning_rate: float | None = None
    """The last step's learning rate."""
    grad_norm: float | None = None
    """The last step's gradient norm, before clipping."""
    tokens_per_second: float | None = None
    """Tokens, not counting padding, over all devices."""
    share_of_peak: float | None = None
    """Of the devices' peak, the share that goes into the products with weights which those tokens need."""
    peak_memory_bytes: Count | None = None
    """The most memory that any device has held; on cpu, any process."""
    remaining_seconds: Count | None = None
    """The time left at the recent rate."""
    metrics: Annotated[dict[MetricName, float], Field(max_length=16)] | None = None
    """For dpo and grpo: the reward, dpo's margin and more, as means over the same steps as loss."""
    answers: Count | None = None
    """After training: the answers that the evaluation has, of all its models."""
    total_answers: Count | None = None
    """The answers that it needs."""
    update_time: Timestamp | None = None
    """When this was measured."""


class Transfer(Document):
    action: Annotated[str, Field(max_length=64)]
    """What is moved, and which way."""
    bytes: Count
    """The bytes moved so far."""
    total_bytes: Count
    """The bytes to move."""


class Checkpoint(Document):
    step: Count
    """The step that it holds."""
    uri: Text
    """Its folder."""
    eval_loss: float | None = None
    """The eval loss at that step, if it was measured."""
    time: Timestamp | None = None
    """When the operator first heard of it."""


class CheckpointList(Document):
    latest: Checkpoint | None = None
    """The checkpoint that the run would resume from."""
    best: Checkpoint | None = None
    """The checkpoint with the lowest eval loss."""


class Sample(Document):
    prompt: str
    """The prompt."""
    before: str | None = None
    """The base model's answer. Absent if the prompt was added after training began."""
    after: str | None = None
    """The tuned model's answer."""


class Score(Document):
    metric: Annotated[str, Field(max_length=MAX_METRIC_CHARACTERS)]
    """evalLoss, or a scorer's metric."""
    tuned: float
    """The tuned model's mean."""
    base: float | None = None
    """The mean of the model before training."""
    alias: float | None = None
    """The mean of the run that output.alias led to."""
    low: float | None = None
    """The low end of the 95% interval of tuned."""
    high: float | None = None
    """Its high end."""
    rows: Count
    """The rows in the tuned model's mean."""
    scorer_digest: Annotated[str, Field(max_length=16)] | None = None
    """A digest of the judge's rubric and model, or of the function's file. Scores compare only if it is the same."""


class Ruin(Document):
    """Why a run that reached its end is of no use."""

    reason: Word
    """NothingLearned or ModelGotWorse."""
    message: Text
    """The numbers, and the cure."""


class Gate(Document):
    passed: bool
    """Whether every rule holds."""
    failures: Annotated[list[Text], Field(max_length=3 * MAX_RULES)] = []
    """What does not hold, with the numbers."""
    unchecked: bool | None = None
    """True while the rules have yet to be checked. Such a gate has not passed."""
    note: Annotated[str, Field(max_length=200)] | None = None
    """Why some rules had nothing to check, as on an alias's first run; or that a failed run still has its alias."""

    @property
    def message(self) -> str:
        findings = " ".join([*self.failures, self.note] if self.note else self.failures)
        return (
            f"The gate failed, so nothing was published: {findings} The run folder keeps the weights, "
            "and its report.html has the details. Train otherwise, or change evaluation.gate, which trains nothing."
        )


class Result(Document):
    uri: Text | None = None
    """The tuned model's or the adapter's folder."""
    also_merged: bool | None = None
    """Whether model/, beside the adapter, has it merged unasked, because servers cannot take it as it is."""
    steps: Count
    """Optimizer steps made."""
    train_loss: float
    """The mean training loss over all steps."""
    eval_loss: float | None = None
    """The delivered model's eval loss."""
    base_eval_loss: float | None = None
    """The eval loss before training."""
    best_step: Count | None = None
    """With checkpoints.useBest or training.earlyStopping, the step that was delivered."""
    samples: Annotated[list[Sample], Field(max_length=MAX_SAMPLES)] = []
    """The answers to output.samples. In the status they are cut to fit; result.json has them whole."""
    scores: Annotated[list[Score], Field(max_length=128)] | None = None
    """The evaluation's metrics. The status has as many as fit, the gate's among them; result.json has all."""
    gate: Gate | None = None
    """The verdict of evaluation.gate. A job with no rules has one only if its run is ruined."""
    ruin: Ruin | None = None
    """Set if training changed no weight, or clearly made the model worse, whatever the gate makes of that."""
    mlflow_run_id: Annotated[str, Field(max_length=64)] | None = None
    """The MLflow run."""
    registered_version: Annotated[str, Field(max_length=32)] | None = None
    """The version of the model that was registered in MLflow."""

    @property
    def kind(self) -> ResultKind:
        return ResultKind.of(self.uri)

    @property
    def failed_gate(self) -> Gate | None:
        return self.gate if self.gate and not self.gate.passed else None


class Failure(Document):
    attempt: Count | None = None
    """The attempt that failed. Absent for prepare and publish."""
    rank: Count | None = None
    """The first rank that failed."""
    reason: Word
    """One word from the documented list."""
    message: Text
    """What happened, and what to do about it."""
    log_tail: Text | None = None
    """The end of that rank's log."""


class Transform(Document):
    name: Word
    """A change to the model for the sake of speed or memory."""
    applied: bool
    """Whether it took effect."""
    reason: Annotated[str, Field(max_length=200)] | None = None
    """If not, why."""


Transforms = Annotated[list[Transform], Field(max_length=16)]


class Report(Document):
    """How training stands. Checkpoints go by step alone, since their URIs would not fit a termination message."""

    progress: Progress | None = None
    latest_checkpoint: Count | None = None
    best_checkpoint: Count | None = None
    best_eval_loss: float | None = None
    lost_steps: Count = 0
    resumed_from: Count | None = None
    skipped_checkpoints: Annotated[list[Count], Field(max_length=8)] = []
    transport: Annotated[str, Field(max_length=64)] | None = None
    transforms: Transforms | None = None


class AgentState(Document):
    """The agent's answer at /progress."""

    holder: Text  # a pod's address is soon another pod's
    report: Report | None = None
    transfer: Transfer | None = None
    stalled: bool = False
    warnings: Warnings = []


class Outcome(Document):
    """The container's termination message."""

    format_version: Literal[1] = 1
    kind: Literal["Prepared", "Succeeded", "Stopped", "Failed", "Measured"]
    facts: Facts | None = None
    device_bytes: Annotated[int, Field(ge=1, le=2**44)] | None = None  # what an attempt has measured
    # The folder's run has other settings, so prepare is to start again in the folder whose name has this added.
    folder_suffix: Annotated[str, Field(pattern=r"^-[0-9a-f]{4}$")] | None = None
    is_trained: bool | None = None  # prepare found the run finished, so an attempt has only to answer
    result: Result | None = None
    failure: Failure | None = None
    report: Report | None = None
    changed_inputs: Annotated[list[Word], Field(max_length=4)] = []
    unreached_trackers: Annotated[list[Word], Field(max_length=4)] = []
    warnings: Warnings = []
