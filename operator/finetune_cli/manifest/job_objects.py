"""The objects that the operator would create for a job, worked out with no cluster."""

from finetune_api.base import Json
from finetune_api.catalog.traits import HOST, ROLES, Role
from finetune_api.identity import run_name
from finetune_api.protocol.job_file import Holder
from finetune_api.status.job import Workload
from finetune_operator.job import Job
from finetune_operator.manifests.blueprint import Blueprint
from finetune_operator.manifests.workloads import workload_objects
from finetune_operator.planning.deepspeed_config import deepspeed_config
from finetune_operator.planning.deepspeed_input import read_overrides
from finetune_operator.planning.plan import DoesNotFitError, assumed_facts, make_plan
from finetune_operator.settings import Settings


def first_objects(job: Job, deepspeed_text: str | None, settings: Settings) -> list[Json]:
    """Those of prepare and of the first attempt, planned for a model of a billion parameters."""
    spec = job.spec
    overrides = read_overrides(spec, deepspeed_text, spec.global_batch_size)
    try:
        plan = make_plan(spec, assumed_facts(spec), overrides)
    except DoesNotFitError as error:  # the real model may be smaller
        plan = error.plan

    def blueprint(role: Role) -> Blueprint:
        training = ROLES[role].trains
        workload = Workload(
            role=role,
            name=job.workload_name(1, role, 1),
            size=spec.compute.nodes if training else 1,
            image=spec.image or settings.trainer_image(spec.compute.accelerator if training else HOST),
            backend=spec.compute.backend if training else None,
            created_at=0,
        )
        return Blueprint(
            job=job,
            workload=workload,
            run_name=run_name(job.namespace, job.name, spec),
            holder=Holder(owner=job.owner(1), attempt=int(training)),
            settings=settings,
            plan=plan if training else None,
            deepspeed=deepspeed_config(spec, plan, overrides) if training else None,
        )

    return workload_objects(blueprint("prepare")) + workload_objects(blueprint("train"))
