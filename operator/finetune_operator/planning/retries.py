"""The one retry policy of the operator and `finetune run`: what follows a failure, and the next attempt's plan.

Nothing here does I/O. What it learns, it keeps in the RetryState that it is given.
"""

from enum import Enum, auto

from finetune_api.reasons import NOT_WORTH_RETRYING, Reason
from finetune_api.spec import JobSpec
from finetune_api.status.facts import CheckpointLayout, Facts
from finetune_api.status.job import RetryState
from finetune_api.status.plan import Hardware, Plan
from finetune_operator.planning.advice import row_limit
from finetune_operator.planning.deepspeed_input import DeepSpeedOverrides
from finetune_operator.planning.plan import make_plan

_FREE_INPUT_CHANGES, _FREE_ALIAS_MOVES = 3, 32
_FIRST_BACK_OFF_SECONDS, _LONGEST_BACK_OFF_SECONDS = 10, 300
_SHOWN_CHANGES = ("microBatchSize", "recomputedLayers", "stage", "offload", "sequenceParallel")


class Retry(Enum):
    """How a run may go on after a failure. Only AFTER_A_BACK_OFF counts toward backoffLimit."""

    NEVER = auto()
    FROM_PREPARE = auto()
    FROM_EVALUATION = auto()
    WITH_A_LEANER_PLAN = auto()
    WITH_MORE_POD_MEMORY = auto()
    AFTER_A_BACK_OFF = auto()


def choose_retry(state: RetryState, reason: str, plan: Plan | None) -> Retry:
    """What follows a failure for that reason. `plan` is the failed attempt's, and None for prepare and publish."""
    if reason == Reason.INPUTS_CHANGED and state.input_changes < _FREE_INPUT_CHANGES:
        state.input_changes += 1
        return Retry.FROM_PREPARE
    if reason == Reason.ALIAS_MOVED and state.alias_moves < _FREE_ALIAS_MOVES:
        state.alias_moves += 1
        return Retry.FROM_EVALUATION
    if reason == Reason.DEVICE_OUT_OF_MEMORY and plan:
        state.leaner_than = next_ceiling(plan)
        return Retry.WITH_A_LEANER_PLAN
    if reason == Reason.POD_OUT_OF_MEMORY:
        return Retry.WITH_MORE_POD_MEMORY
    return Retry.NEVER if reason in NOT_WORTH_RETRYING else Retry.AFTER_A_BACK_OFF


def back_off_seconds(failures: int) -> int:
    return min(_LONGEST_BACK_OFF_SECONDS, _FIRST_BACK_OFF_SECONDS << min(failures - 1, 10))


def note_device_sizes(state: RetryState, sizes: list[int]) -> None:
    """Keeps the smallest of the devices that an attempt's pods have measured."""
    known = state.hardware or Hardware()
    if known.shared and known.device_bytes:  # a pod sees the whole card, though its neighbours need their part
        sizes = [*sizes, known.device_bytes]
    state.hardware = known.model_copy(update={"device_bytes": min(sizes), "source": "attempt"})


def lower_row_limit(state: RetryState, spec: JobSpec, facts: Facts, overrides: DeepSpeedOverrides) -> bool:
    """Whether prepare must run again, to drop a few rows that are too long. The limit only falls, so this ends."""
    limit = row_limit(spec, facts, overrides, state.hardware or Hardware())
    if not limit or (state.row_limit and limit >= state.row_limit):
        return False
    state.row_limit = limit
    return True


def next_plan(
    state: RetryState, spec: JobSpec, facts: Facts, overrides: DeepSpeedOverrides, saved_by: Plan | None
) -> Plan:
    """The next attempt's plan. `saved_by` is the plan of the newest checkpoint, which prepare may not have seen."""
    if saved_by:
        saved = CheckpointLayout(stage=saved_by.stage, devices=saved_by.devices or spec.compute.devices)
        facts = facts.model_copy(update={"checkpoint_layout": saved})
    hardware = state.hardware or Hardware()
    return make_plan(spec, facts, overrides, hardware, leaner_than=state.leaner_than, pod_ooms=state.pod_ooms)


def next_ceiling(plan: Plan) -> int:
    """The estimate to stay under once `plan` has run out of memory. A few such cuts reach even the leanest plan."""
    peak, parts = plan.device_memory_bytes, plan.memory
    return peak - (max(1, (parts.activations + parts.loss) * 2 // 5, (peak - parts.runtime) // 20) if parts else 1)


def describe_changes(old: Plan, new: Plan) -> str:
    """The settings in which two plans differ, as text. Empty if no leaner plan was left."""
    before, after = {"sequenceParallel": 1} | old.to_json(), new.to_json()
    changed = (name for name in _SHOWN_CHANGES if before.get(name) != after[name])
    return ", ".join(f"{name} {before.get(name)} -> {after[name]}" for name in changed)
