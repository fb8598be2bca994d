"""finetune validate"""

from typing import Annotated

import typer

from finetune_api.base import Json
from finetune_api.reasons import JobError
from finetune_cli.display.output import Format, FormatOption, InputError, print_json
from finetune_cli.display.text import lines_of, print_note
from finetune_cli.manifest.files import ManifestFile, read_manifest_file
from finetune_cli.manifest.validation import problems_of
from finetune_operator.job import read_job
from finetune_operator.planning.deepspeed_input import read_overrides


def validate(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Manifests; - is standard input.")],
    output: FormatOption = Format.TEXT,
) -> None:
    """Give the cluster's verdict on manifests, with no cluster."""
    verdicts = [verdict for name in files for verdict in _verdicts(name)]
    if output == Format.JSON:
        print_json(verdicts)
    else:
        for verdict in verdicts:
            prefix = f"{verdict['file']}: {verdict['name']}" if verdict["name"] else verdict["file"]
            if verdict["valid"]:
                print(lines_of(f"{prefix} is valid"))
            for problem in verdict["errors"]:
                print_note(problem if problem.startswith(verdict["file"]) else f"{prefix}: {problem}")
    if not all(verdict["valid"] for verdict in verdicts):
        raise typer.Exit(1)


def _verdicts(name: str) -> list[Json]:
    try:
        file = read_manifest_file(name)
    except InputError as error:
        return [{"file": name, "name": None, "valid": False, "errors": [str(error)]}]
    verdicts = []
    for body in file.jobs:
        problems = problems_of(body) or _deepspeed_problems(file, body)
        job_name = body["metadata"].get("name") if isinstance(body.get("metadata"), dict) else None
        verdicts.append({"file": name, "name": job_name, "valid": not problems, "errors": problems})
    return verdicts


def _deepspeed_problems(file: ManifestFile, body: Json) -> list[str]:
    job = read_job(body)
    try:
        read_overrides(job.spec, file.deepspeed_text(job), job.spec.global_batch_size)
    except JobError as error:
        return [error.message]
    return []
