"""finetune validate"""

from typing import Annotated

import typer

from finetune_api.base import Json
from finetune_api.reasons import JobError
from finetune_cli.display.output import Format, FormatOption, InputError, harmless_lines, print_json, print_note
from finetune_cli.manifest.files import ManifestFile, read_manifest_file
from finetune_cli.manifest.validation import problems_of
from finetune_operator.job import read_job
from finetune_operator.planning.deepspeed_input import read_overrides


def validate(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Manifests; - is standard input.")],
    output: FormatOption = Format.TEXT,
) -> None:
    """Give the cluster's verdict on manifests, with no cluster."""
    results = [result for name in files for result in _validate_file(name)]
    if output == Format.JSON:
        print_json(results)
    else:
        for result in results:
            prefix = f"{result['file']}: {result['name']}" if result["name"] else result["file"]
            if result["valid"]:
                print(harmless_lines(f"{prefix} is valid"))
            for problem in result["errors"]:
                print_note(problem if problem.startswith(result["file"]) else f"{prefix}: {problem}")
    if not all(result["valid"] for result in results):
        raise typer.Exit(1)


def _validate_file(name: str) -> list[Json]:
    try:
        file = read_manifest_file(name)
    except InputError as error:
        return [{"file": name, "name": None, "valid": False, "errors": [str(error)]}]
    results = []
    for body in file.jobs:
        problems = problems_of(body) or _deepspeed_problems(file, body)
        job_name = body["metadata"].get("name") if isinstance(body.get("metadata"), dict) else None
        results.append({"file": name, "name": job_name, "valid": not problems, "errors": problems})
    return results


def _deepspeed_problems(file: ManifestFile, body: Json) -> list[str]:
    job = read_job(body)
    try:
        read_overrides(job.spec, file.deepspeed_text(job), job.spec.global_batch_size)
    except JobError as error:
        return [error.message]
    return []
