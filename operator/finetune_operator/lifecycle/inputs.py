"""What a workload needs before it can be asked for. Each function raises JobError for what is wrong or missing."""

from finetune_api.extra_args import check_extra_args
from finetune_api.plan import Plan
from finetune_api.reasons import JobError, Reason
from finetune_api.reports import Layout
from finetune_api.spec import JobSpec
from finetune_operator.lifecycle.decision import Draft
from finetune_operator.lifecycle.observation import Surroundings
from finetune_operator.planning.deepspeed_input import Wishes, read_wishes
from finetune_operator.planning.plan import make_plan
from finetune_operator.pod_templates import check_pod_templates, claims_of


def check_spec(spec: JobSpec) -> None:
    """What the CRD's schema cannot see, because it lies in a free-form field."""
    check_extra_args(spec)
    check_pod_templates(spec)
    read_wishes(spec, None, spec.training.global_batch_size)


def check_surroundings(spec: JobSpec, around: Surroundings, *, training: bool) -> None:
    for name, field in claims_of(spec, training=training).items():
        if name not in around.claims:
            raise JobError(
                Reason.CLAIM_MISSING, f"{field} names the claim {name}, which is not in this namespace. Create it."
            )
    for name, field in claims_of(spec, training=True).items():
        if spec.compute.nodes > 1 and not around.claims[name].shared:
            raise JobError(
                Reason.CLAIM_NOT_SHARED,
                f"{field} names the claim {name}, which only one node can mount, but compute.nodes is "
                f"{spec.compute.nodes}. Use a ReadWriteMany claim, or one node.",
            )
    for name, field in ({} if training else spec.containers("configmap")).items():
        if name not in around.config_maps:
            raise JobError(
                Reason.CONFIG_MAP_MISSING,
                f"{field} names the ConfigMap {name}, which is not in this namespace. Create it.",
            )


def wishes_of(draft: Draft) -> Wishes:
    spec, facts, text = draft.spec, draft.status.facts, None
    if reference := spec.deepspeed.config_map_ref:
        text = draft.seen.surroundings.config_maps.get(reference.name, {}).get(reference.key)
        if text is None:
            raise JobError(
                Reason.CONFIG_MAP_MISSING,
                f"deepspeed.configMapRef: this namespace has no ConfigMap {reference.name} with the key "
                f"{reference.key}. Create it.",
            )
    return read_wishes(spec, text, facts.global_batch_size if facts else spec.training.global_batch_size)


def plan_of(draft: Draft) -> Plan:
    status, ledger = draft.status, draft.ledger
    facts = status.facts
    assert facts
    if status.plan and status.checkpoints:  # saved since prepare looked
        layout = Layout(stage=status.plan.stage, devices=draft.spec.compute.devices)
        facts = facts.model_copy(update={"checkpoint_layout": layout})
    return make_plan(draft.spec, facts, wishes_of(draft), device_ooms=ledger.device_ooms, pod_ooms=ledger.pod_ooms)
