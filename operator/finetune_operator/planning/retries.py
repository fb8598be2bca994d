"""The plan of a run's next attempt, from what its earlier ones showed. For the operator and `finetune run` alike."""

from dataclasses import dataclass

from finetune_api.spec import JobSpec
from finetune_api.status.facts import CheckpointLayout, Facts
from finetune_api.status.plan import Hardware, Plan
from finetune_operator.planning.deepspeed_input import DeepSpeedOverrides
from finetune_operator.planning.plan import make_plan

_SHOWN_CHANGES = ("microBatchSize", "recomputedLayers", "stage", "offload", "sequenceParallel")


@dataclass
class History:
    """What the attempts so far have shown."""

    hardware: Hardware
    saved_by: Plan | None = None  # the last plan, if there is a checkpoint
    leaner_than: int | None = None  # the estimate to stay under, since a device ran out of memory
    pod_ooms: int = 0


def replan(spec: JobSpec, facts: Facts, overrides: DeepSpeedOverrides, history: History) -> Plan:
    if last := history.saved_by:  # which may be newer than what prepare saw
        saved = CheckpointLayout(stage=last.stage, devices=last.devices or spec.compute.devices)
        facts = facts.model_copy(update={"checkpoint_layout": saved})
    return make_plan(
        spec, facts, overrides, history.hardware, leaner_than=history.leaner_than, pod_ooms=history.pod_ooms
    )


def as_measured(known: Hardware, sizes: list[int]) -> Hardware:
    """With the smallest device that an attempt's pods have measured."""
    if known.shared and known.device_bytes:  # a pod sees the whole card, though its neighbours need their part
        sizes = [*sizes, known.device_bytes]
    return known.model_copy(update={"device_bytes": min(sizes), "source": "attempt"})


def next_ceiling(plan: Plan) -> int:
    """The estimate to stay under once `plan` has run out of memory. A few such cuts reach even the leanest plan."""
    peak, parts = plan.device_memory_bytes, plan.memory
    return peak - (max(1, (parts.activations + parts.loss) * 2 // 5, (peak - parts.runtime) // 20) if parts else 1)


def describe_changes(old: Plan, new: Plan) -> str:
    before, after = {"sequenceParallel": 1} | old.to_json(), new.to_json()
    changed = (name for name in _SHOWN_CHANGES if before.get(name) != after[name])
    return ", ".join(f"{name} {before.get(name)} -> {after[name]}" for name in changed)
