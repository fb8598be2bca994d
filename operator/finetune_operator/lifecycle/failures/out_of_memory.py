"""What follows when a device or a pod runs out of memory."""

from finetune_api.base import Json
from finetune_api.reasons import JobError
from finetune_api.status.job import Phase, Workload
from finetune_api.status.reports import Failure
from finetune_operator.lifecycle.draft import Draft
from finetune_operator.lifecycle.inputs import plan_of
from finetune_operator.lifecycle.scheduling.resizing import nodes_to_ask_for
from finetune_operator.planning.retries import describe_changes, next_ceiling
from finetune_operator.pod_templates import trainer_resources

MOST_MEMORY_DOUBLINGS = 3


def of_a_device(draft: Draft, failure: Failure) -> None:
    if not _try_a_leaner_plan(draft, failure):
        draft.conclude(
            Phase.FAILED,
            failure.reason,
            f"{failure.message} No leaner plan is left. Add devices, use lora, set or lower dataset.maxLength, or "
            "leave compute.microBatchSize, gradientCheckpointing, deepspeed.stage and offload unset.",
        )


def of_a_pod(draft: Draft, workload: Workload, failure: Failure) -> None:
    spec, ledger = draft.spec, draft.ledger
    if not workload.traits.trains:
        field, set_by_user = "the trainer container's memory in cpuPodTemplate", _sets_memory(spec.cpu_pod_template)
        ooms = ledger.prepare_ooms = ledger.prepare_ooms + 1
    else:
        field, set_by_user = "compute.memory", bool(spec.compute.memory)
        if _sets_memory(spec.pod_template):
            field, set_by_user = "the trainer container's memory in podTemplate", True
        elif set_by_user:
            field = f"compute.memory, now {spec.compute.memory},"
        # On a CPU the pod's memory is the device's.
        plan = draft.status.plan
        if plan and set_by_user and spec.compute.device.is_host:
            ledger.leaner_than = next_ceiling(plan)
            if _try_a_leaner_plan(draft, failure):
                return
        if plan and plan.offload != "none":
            failure.message = f"{failure.message[:1800]} That is the host's memory, which offload {plan.offload} fills."
        ooms = ledger.pod_ooms = ledger.pod_ooms + 1

    if set_by_user:
        draft.conclude(Phase.FAILED, failure.reason, f"{failure.message} Raise {field} or remove it.")
    elif ooms > MOST_MEMORY_DOUBLINGS:
        draft.conclude(Phase.FAILED, failure.reason, f"{failure.message} Doubling it did not help; set {field}.")
    else:
        draft.interrupt(failure.reason, f"{failure.message} The next pods get twice as much.")


def _sets_memory(template: Json) -> bool:
    resources = trainer_resources(template)
    return any("memory" in (resources.get(side) or {}) for side in ("requests", "limits"))


def _try_a_leaner_plan(draft: Draft, failure: Failure) -> bool:
    failed = draft.status.plan
    assert failed
    nodes = nodes_to_ask_for(draft)
    if failed.nodes and nodes > failed.nodes:
        draft.interrupt(
            failure.reason, f"{failure.message} No leaner plan fits {failed.nodes} pods, so it waits for {nodes}."
        )
        return True
    try:
        changes = describe_changes(failed, plan_of(draft, nodes))
    except JobError as error:  # the next start names it
        draft.interrupt(failure.reason, f"{failure.message} {error.message}")
        return True
    if changes:
        draft.interrupt(failure.reason, f"{failure.message} The next attempt is leaner: {changes}.")
    return bool(changes)
