"""finetune render"""

from typing import Annotated, Literal

import typer

from finetune_api.base import Json
from finetune_api.reasons import JobError
from finetune_cli.display.output import InputError, print_json, print_note
from finetune_cli.manifest.files import ManifestFile, read_manifest_file
from finetune_cli.manifest.job_objects import first_objects
from finetune_cli.manifest.kubectl_yaml import print_documents
from finetune_operator.job import Job
from finetune_operator.settings import Settings


def render(
    file: Annotated[str, typer.Argument(help="A manifest; - is standard input.")],
    output: Annotated[Literal["yaml", "json"], typer.Option("--output", "-o")] = "yaml",
    image_registry: Annotated[str, typer.Option(help="The chart's imageRegistry.")] = Settings().image_registry,
) -> None:
    """Print the objects of prepare and of the first attempt, planned for a model of a billion parameters."""
    manifest, settings = read_manifest_file(file), Settings(image_registry=image_registry)
    try:
        objects = [body for job in manifest.valid_jobs() for body in _objects(manifest, job, settings)]
    except JobError as error:
        raise InputError(f"{file}: {error.message}") from error
    if output == "json":
        print_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        print_documents(objects)


def _objects(manifest: ManifestFile, job: Job, settings: Settings) -> list[Json]:
    spec, text = job.spec, manifest.deepspeed_text(job)
    if spec.deepspeed.config_map_ref and text is None:
        print_note(f"The ConfigMap of deepspeed.configMapRef is not in {manifest.name}, so it is left out.")
    return first_objects(job, text, settings)
