"""finetune run"""

from dataclasses import replace
from typing import Annotated

import typer

from finetune_api.base import Json
from finetune_api.harmless_text import one_line
from finetune_api.reasons import Reason
from finetune_cli.display.output import Format, FormatOption, InputError, print_json, print_note
from finetune_cli.display.status import describe_result
from finetune_cli.local.run import run_here
from finetune_cli.local.trainer import StoppedError, local_trainer
from finetune_cli.manifest.files import ManifestFile, read_manifest_file
from finetune_cli.trainer import ClaimOption, Claims, parse_claims


def run(
    file: Annotated[str, typer.Argument(help="A manifest with a job or a sweep. Paths in it are relative to it.")],
    claim: ClaimOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Train on this machine, with no cluster. Ctrl-C saves a checkpoint; running it again resumes."""
    manifest, claims = read_manifest_file(file), parse_claims(claim)
    if len(manifest.valid_jobs()) > 1:
        has_succeeded = _run_sweep(manifest, claims, output)
    else:
        result, has_succeeded = _run_job(manifest, claims, output)
        if output == Format.JSON:
            print_json(result)
    if not has_succeeded:
        raise typer.Exit(1)


def _run_job(manifest: ManifestFile, claims: Claims, output: Format) -> tuple[Json, bool]:
    """The result, and whether it passed its gate."""
    with local_trainer(manifest, claims, needs="everything") as trainer:
        result, warnings = run_here(trainer)
    if output == Format.TEXT:
        print(describe_result(result), flush=True)
        if warnings:
            print(f"Warnings: {', '.join(each.reason for each in warnings)}. They are above, and in result.json.")
    if gate := result.failed_gate:
        print_note(one_line(f"{Reason.GATE_FAILED}: {gate.message}"))
    return result.to_json() | {"formatVersion": 1, "warnings": [each.to_json() for each in warnings]}, gate is None


def _run_sweep(manifest: ManifestFile, claims: Claims, output: Format) -> bool:
    """Runs the jobs one after another. One that fails keeps no other from its turn. Returns whether all succeeded."""
    results, failed = [], []
    for number, body in enumerate(manifest.jobs, 1):
        name = body["metadata"]["name"]
        print_note(f"\nJob {number} of {len(manifest.jobs)}: {name}".removeprefix("\n" * (number == 1)))
        try:
            result, has_succeeded = _run_job(replace(manifest, jobs=[body]), claims, output)
        except StoppedError:
            raise
        except InputError as error:
            print_note(str(error))
            result, has_succeeded = {"error": str(error)}, False
        results.append({"name": name} | result)
        failed += [name] * (not has_succeeded)
    if output == Format.JSON:
        print_json(results)
    outcome = f"{len(failed)} of {len(results)} jobs failed: {', '.join(failed)}" if failed else "All jobs succeeded"
    print_note(f"\n{outcome}. `finetune runs` on their output compares them.")
    return not failed
