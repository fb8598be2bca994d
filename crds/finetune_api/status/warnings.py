"""What the user should know, though the job goes on. docs/reference/troubleshooting.md gives each one's cure."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from finetune_api.base import Document

MAX_WARNINGS = 16
MAX_WARNING_CHARACTERS = 600


class WarningReason(StrEnum):
    """Those that this release gives. A stored status or run may have others, so JobWarning takes any word."""

    UNUSED_COLUMNS = "UnusedColumns"
    UNUSED_TEMPLATE_ARGS = "UnusedTemplateArgs"
    ROWS_DROPPED = "RowsDropped"
    ROWS_CUT = "RowsCut"
    ROWS_NOT_REWARDED = "RowsNotRewarded"
    TOOL_CALLS_FAILED = "ToolCallsFailed"
    UNCLEAR_NUMBERS = "UnclearNumbers"
    LABEL_SPELLINGS = "LabelSpellings"
    LABELS_NOT_TRAINED = "LabelsNotTrained"
    FILES_SKIPPED = "FilesSkipped"
    EVAL_ROWS_IN_TRAINING = "EvalRowsInTraining"
    OVERLAP_REMOVED = "OverlapRemoved"
    FEW_STEPS = "FewSteps"
    UNUSUAL_LEARNING_RATE = "UnusualLearningRate"
    OPTIMIZER_SHARDED = "OptimizerSharded"
    EXPERTS_NOT_QUANTIZED = "ExpertsNotQuantized"
    INPUTS_CHANGED = "InputsChanged"
    MAY_NOT_FIT = "MayNotFit"
    SLOW_NETWORK = "SlowNetwork"
    MODEL_GOT_WORSE = "ModelGotWorse"
    NOTHING_LEARNED = "NothingLearned"
    ANSWERS_CUT = "AnswersCut"
    ROWS_NOT_JUDGED = "RowsNotJudged"
    JUDGE_PASSED_ALL = "JudgePassedAll"
    ALIAS_NOT_COMPARED = "AliasNotCompared"
    ALIAS_NOT_MOVED = "AliasNotMoved"
    ADAPTER_NOT_MERGED = "AdapterNotMerged"
    RUNS_NOT_DELETED = "RunsNotDeleted"


# Each publishing finds these anew, so those of an earlier one hold no longer.
OF_PUBLISHING = (
    WarningReason.ANSWERS_CUT,
    WarningReason.ROWS_NOT_JUDGED,
    WarningReason.JUDGE_PASSED_ALL,
    WarningReason.ALIAS_NOT_COMPARED,
    WarningReason.ALIAS_NOT_MOVED,
    WarningReason.ADAPTER_NOT_MERGED,
    WarningReason.RUNS_NOT_DELETED,
)


class JobWarning(Document):
    """A problem that the user should know of, though the job goes on."""

    reason: Annotated[str, Field(max_length=64, pattern=r"^[A-Za-z]+$")]
    """The kind of warning, in one word. The manual's Troubleshooting page explains each."""
    message: Annotated[str, Field(max_length=2048)]
    """What was found, and what to do about it."""


Warnings = Annotated[list[JobWarning], Field(max_length=MAX_WARNINGS)]


def warning(reason: WarningReason, message: str) -> JobWarning:
    """A long message is cut between words, so that no secret is halved before it is blanked out."""
    if len(message) > MAX_WARNING_CHARACTERS:
        message = message[: MAX_WARNING_CHARACTERS - 4].rpartition(" ")[0] + " ..."
    return JobWarning(reason=reason, message=message)


def one_for_each_reason(warnings: Iterable[JobWarning]) -> list[JobWarning]:
    """The last of each reason, in the order in which the reasons first came."""
    return list({each.reason: each for each in warnings}.values())[:MAX_WARNINGS]
