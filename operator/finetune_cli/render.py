"""finetune render"""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from finetune_api.base import Json
from finetune_api.identity import run_name
from finetune_api.job_file import Holder
from finetune_api.reasons import JobError
from finetune_api.status import Role, Workload
from finetune_cli.kubectl_yaml import print_documents
from finetune_cli.manifest_file import ManifestFile, read_manifest_file
from finetune_cli.output import InputError, print_json
from finetune_operator.job import Job
from finetune_operator.manifests.blueprint import Blueprint
from finetune_operator.manifests.workloads import workload_objects
from finetune_operator.planning.deepspeed_config import deepspeed_config
from finetune_operator.planning.deepspeed_input import read_wishes
from finetune_operator.planning.plan import DoesNotFitError, assumed_facts, make_plan
from finetune_operator.settings import Settings


class ObjectFormat(StrEnum):
    YAML = "yaml"
    JSON = "json"


def render(
    file: Annotated[str, typer.Argument(help="A manifest; - is standard input.")],
    output: Annotated[ObjectFormat, typer.Option("--output", "-o")] = ObjectFormat.YAML,
    image_registry: Annotated[str, typer.Option(help="The chart's imageRegistry.")] = Settings().image_registry,
) -> None:
    """Print the objects of prepare and of the first attempt, planned for a model of a billion parameters."""
    manifest, settings = read_manifest_file(file), Settings(image_registry=image_registry)
    try:
        objects = [body for job in manifest.valid_jobs() for body in _objects(manifest, job, settings)]
    except JobError as error:
        raise InputError(f"{file}: {error.message}") from error
    if output == ObjectFormat.JSON:
        print_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        print_documents(objects)


def _objects(manifest: ManifestFile, job: Job, settings: Settings) -> list[Json]:
    spec, text = job.spec, manifest.deepspeed_text(job)
    if spec.deepspeed.config_map_ref and text is None:
        print(f"The ConfigMap of deepspeed.configMapRef is not in {manifest.name}, so it is left out.", file=sys.stderr)
    wishes = read_wishes(spec, text, spec.global_batch_size)
    try:
        plan = make_plan(spec, assumed_facts(spec), wishes)
    except DoesNotFitError as error:  # the real model may be smaller
        plan = error.plan

    def blueprint(role: Role) -> Blueprint:
        training = role == "train"
        workload = Workload(
            role=role,
            name=job.workload_name(1, role, 1),
            size=spec.compute.nodes if training else 1,
            image=spec.image or settings.trainer_image(spec.compute.accelerator if training else "cpu"),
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
            deepspeed=deepspeed_config(spec, plan, wishes) if training else None,
        )

    return workload_objects(blueprint("prepare")) + workload_objects(blueprint("train"))
