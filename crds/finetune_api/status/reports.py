"""What the pods tell the operator. It is untrusted input, so every field is bounded."""

from typing import Annotated, Literal

from pydantic import Field

from finetune_api.base import Count, Document
from finetune_api.spec.evaluation import MAX_METRIC_CHARACTERS, MAX_RULES
from finetune_api.spec.exports import MAX_EXPORTS, Format, export_folder, export_name
from finetune_api.spec.output import MAX_SAMPLES
from finetune_api.spec.uris import ResultKind, join_uri
from finetune_api.status.facts import Facts
from finetune_api.status.warnings import Warnings

MAX_OUTCOME_BYTES = 2048  # a pod of six containers leaves each that much of a termination message
MAX_REPORT_BYTES = 65536
MAX_SCORES = 128
MAX_FAILURES = 4 * MAX_RULES + 1
RUN_SUFFIX = r"(-[0-9a-f]{4}){0,4}|-[0-9a-f]{10}"  # for written defaults, or a scheduled run's digest of its inputs
Text = Annotated[str, Field(max_length=2048)]
Word = Annotated[str, Field(max_length=64, pattern=r"^[A-Za-z]+$")]
Timestamp = Annotated[str, Field(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}Z$")]
MetricName = Annotated[str, Field(max_length=80)]


class Progress(Document):
    """How far training is, as rank 0 last reported it."""

    step: Count
    """Optimizer steps made."""
    total_steps: Count
    """Optimizer steps in the run."""
    percent: Annotated[int, Field(ge=0, le=100)]
    """The steps made, as a percentage of all steps."""
    epoch: float | None = None
    """The passes over the training rows made so far, such as 1.5."""
    loss: float | None = None
    """The mean training loss of the steps since the last line of metrics.jsonl."""
    eval_loss: float | None = None
    """The last evaluation's loss per token; for dpo, per pair; for kto, per row; for grpo, the mean reward, negated."""
    eval_step: Count | None = None
    """The step of the last evaluation; 0 is before training."""
    learning_rate: float | None = None
    """The last step's learning rate."""
    grad_norm: float | None = None
    """The last step's gradient norm, before clipping."""
    tokens_per_second: float | None = None
    """The tokens trained in a second over all devices, not counting padding."""
    share_of_peak: float | None = None
    """Like model FLOPs utilization: the rate of multiplications with weights, as a fraction of the devices' peak."""
    peak_memory_bytes: Count | None = None
    """The most bytes of memory that any device has held; on cpu, any process."""
    remaining_seconds: Count | None = None
    """The seconds of training that are left at the recent rate."""
    metrics: Annotated[dict[MetricName, float], Field(max_length=18)] | None = None
    """For any method but sft: the reward, the margin or more, as means since the last line of metrics.jsonl."""
    answers: Count | None = None
    """After training: the answers that the evaluation has generated so far, over all of its models."""
    total_answers: Count | None = None
    """The number of answers that the evaluation needs in all."""
    update_time: Timestamp | None = None
    """When the trainer measured this progress."""


class Transfer(Document):
    """A download or an upload that is under way."""

    action: Annotated[str, Field(max_length=64)]
    """What is being downloaded or uploaded."""
    bytes: Count
    """The bytes moved so far."""
    total_bytes: Count
    """The bytes to move in all."""


class Teaching(Document):
    """How far dataset.teacher has got with the answers that a run needs, and what they have cost."""

    answers: Count = 0
    """The teacher's replies so far, with those that were kept from earlier."""
    total_answers: Count = 0
    """The number of different requests that the run has for the teacher."""
    new_answers: Count = 0
    """The replies that the latest prepare pod has asked the teacher for."""
    prompt_tokens: Count = 0
    """The tokens that the teacher has read for all those replies, by its server's count."""
    completion_tokens: Count = 0
    """The tokens that the teacher has written for all those replies, by its server's count."""


class Checkpoint(Document):
    """A saved step that a run can resume from."""

    step: Count
    """The optimizer step after which the checkpoint was saved."""
    uri: Text
    """The URI of the checkpoint's folder."""
    eval_loss: float | None = None
    """The eval loss at the checkpoint's step, if it was measured."""
    time: Timestamp | None = None
    """When the operator first heard of the checkpoint."""


class CheckpointList(Document):
    """The two checkpoints that the status names."""

    latest: Checkpoint | None = None
    """The checkpoint that the run would resume from."""
    best: Checkpoint | None = None
    """The checkpoint with the lowest eval loss."""


class Sample(Document):
    """One prompt of output.samples, with its answers before and after training."""

    prompt: str
    """A prompt from output.samples."""
    before: str | None = None
    """The base model's answer. Absent if the prompt was added after training began."""
    after: str | None = None
    """The tuned model's answer."""


class Score(Document):
    """One metric of an evaluation, for each model that answered."""

    metric: Annotated[str, Field(max_length=MAX_METRIC_CHARACTERS)]
    """The name of the metric: evalLoss, or one that a scorer gives."""
    tuned: float
    """The metric's mean for the tuned model."""
    base: float | None = None
    """The metric's mean for the model before training."""
    prompted: float | None = None
    """The metric's mean for the model before training, when it is shown some training rows and the class labels."""
    alias: float | None = None
    """The metric's mean for the run that output.alias pointed to, on the rows that it has not trained on."""
    teacher: float | None = None
    """The metric's mean for dataset.teacher or distill.teacher, on the rows that it has answered."""
    teacher_rows: Count | None = None
    """The number of rows that the teacher's mean is taken over, if it has failed to answer some."""
    is_agreement: bool | None = None
    """True if the teacher wrote expected answers, so that the metric measures agreement with it, and not accuracy."""
    alias_rows: Count | None = None
    """The number of rows that the alias's mean is taken over, if it has trained on some of the tuned model's."""
    tuned_on_alias_rows: float | None = None
    """The tuned model's mean on just those rows, which is the figure to compare with the alias's."""
    low: float | None = None
    """The low end of the 95% confidence interval of the tuned model's mean."""
    high: float | None = None
    """The high end of the 95% confidence interval of the tuned model's mean."""
    rows: Count
    """The number of rows that the tuned model's mean is taken over."""
    scorer_digest: Annotated[str, Field(max_length=16)] | None = None
    """A digest of the judge's rubric and model, or of the function's file. Scores compare only if it is the same."""


class ExportResult(Document):
    """A file that was tried for output.exports."""

    format: Format
    """The export's file format."""
    quantization: Annotated[str, Field(pattern=r"^[a-z0-9_]{1,16}$")] | None = None
    """How a GGUF file's weights are stored."""
    passed: bool
    """Whether the export passes the gate. Only then is it delivered."""
    uri: Text | None = None
    """The export's folder."""
    bytes: Count | None = None
    """The size of the export's weights."""
    scores: Annotated[list[Score], Field(max_length=MAX_SCORES)] = []
    """The scores of the export's own answers, each in `tuned`. The status has as many as fit; result.json has all."""

    @property
    def name(self) -> str:
        return export_name(self.format, self.quantization)


class Ruin(Document):
    """Why a run that reached its end is of no use."""

    reason: Word
    """Why the run is of no use: NothingLearned or ModelGotWorse."""
    message: Text
    """The numbers that show the run to be of no use, and what to do about it."""


class Gate(Document):
    """Whether a result may be published, by the rules of evaluation.gate."""

    passed: bool
    """Whether every rule of evaluation.gate holds, so that the result may be published."""
    failures: Annotated[list[Text], Field(max_length=MAX_FAILURES)] = []
    """Each rule of the gate that does not hold, with its numbers."""
    unchecked: bool | None = None
    """True while the gate's rules have yet to be checked. Such a gate has not passed."""
    note: Annotated[str, Field(max_length=200)] | None = None
    """A remark, such as that the alias did not exist yet, or that it still points to this run, which has now failed."""

    @property
    def message(self) -> str:
        findings = " ".join([*self.failures, self.note] if self.note else self.failures)
        return (
            f"The gate failed, so nothing was published: {findings} The run folder keeps the weights, "
            "and its report.html has the details. To train again, change a setting, or the data and trigger. Change "
            "evaluation.gate to have these weights checked again."
        )


class Result(Document):
    """What a finished run delivered: the content of result.json, and of status.result."""

    uri: Text | None = None
    """The tuned model's or the adapter's folder."""
    also_merged: bool | None = None
    """Whether model/ has a merged model even without output.merge, because servers cannot load the adapter."""
    steps: Count
    """Optimizer steps made."""
    train_loss: float
    """The mean training loss over all steps."""
    eval_loss: float | None = None
    """The tuned model's eval loss."""
    base_eval_loss: float | None = None
    """The eval loss before training."""
    best_step: Count | None = None
    """With checkpoints.useBest or training.earlyStopping, the step whose weights are the result."""
    samples: Annotated[list[Sample], Field(max_length=MAX_SAMPLES)] = []
    """The answers to output.samples. In the status they are cut to fit; result.json has them whole."""
    scores: Annotated[list[Score], Field(max_length=MAX_SCORES)] | None = None
    """The evaluation's metrics. The status has as many as fit, the gate's among them; result.json has all."""
    gate: Gate | None = None
    """Whether the rules of evaluation.gate hold. With no rules, it is set only if training ruined the model."""
    ruin: Ruin | None = None
    """Set if training changed no weight, or clearly made the model worse, whether or not that fails the gate."""
    exports: Annotated[list[ExportResult], Field(max_length=MAX_EXPORTS)] | None = None
    """The files that were tried for output.exports, in that order."""
    image: Annotated[str, Field(max_length=400)] | None = None
    """The image that was pushed for output.image, by its digest."""
    mlflow_run_id: Annotated[str, Field(max_length=64)] | None = None
    """The ID of the run in MLflow."""
    registered_version: Annotated[str, Field(max_length=32)] | None = None
    """The version of the model that was registered in MLflow."""

    @property
    def kind(self) -> ResultKind:
        return ResultKind.of(self.uri)

    @property
    def kept_exports(self) -> list[ExportResult]:
        return [each for each in self.exports or [] if each.passed]

    def located(self, run_uri: str, kind: ResultKind) -> "Result":
        """With every URI in that run folder."""
        exports = self.exports and [
            each.model_copy(update={"uri": join_uri(run_uri, export_folder(each.name)) if each.passed else None})
            for each in self.exports
        ]
        return self.model_copy(update={"uri": join_uri(run_uri, kind), "exports": exports})

    @property
    def failed_gate(self) -> Gate | None:
        return self.gate if self.gate and not self.gate.passed else None


class Failure(Document):
    """Why a workload failed, and what to do about it."""

    attempt: Count | None = None
    """The attempt that failed. Absent for prepare and publish."""
    rank: Count | None = None
    """The first rank that failed."""
    reason: Word
    """The cause of the failure, in one word. The manual's Troubleshooting page explains each."""
    message: Text
    """What happened, and what to do about it."""
    log_tail: Text | None = None
    """The last lines of the failed rank's log."""


class Transform(Document):
    """One change to the model for speed or memory, and whether it was applied."""

    name: Word
    """The name of an optimization that saves time or memory."""
    applied: bool
    """Whether the optimization was applied."""
    reason: Annotated[str, Field(max_length=200)] | None = None
    """Why the optimization was not applied."""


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
    teaching: Teaching | None = None
    stalled: bool = False
    warnings: Warnings = []


class Outcome(Document):
    """The container's termination message."""

    format_version: Literal[1] = 1
    kind: Literal["Prepared", "Succeeded", "Stopped", "Failed", "Measured", "Checked"]
    facts: Facts | None = None
    teaching: Teaching | None = None
    device_bytes: Annotated[int, Field(ge=1, le=2**44)] | None = None  # what an attempt has measured
    # The folder's run has other settings, so prepare is to start again in the folder whose name has this added.
    folder_suffix: Annotated[str, Field(pattern=r"^-[0-9a-f]{4}$")] | None = None
    # From a check of a scheduled job's inputs: what the folder of their run adds to the job's name and hash.
    run_suffix: Annotated[str, Field(pattern=f"^({RUN_SUFFIX})$")] | None = None
    is_trained: bool | None = None  # the run was found finished, so an attempt has only to answer
    result: Result | None = None
    failure: Failure | None = None
    report: Report | None = None
    changed_inputs: Annotated[list[Word], Field(max_length=5)] = []
    unreached_trackers: Annotated[list[Word], Field(max_length=4)] = []
    warnings: Warnings = []
