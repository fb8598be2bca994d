"""finetune promote"""

from typing import Annotated

import typer
from pydantic import TypeAdapter, ValidationError

from finetune_api.harmless_text import one_line
from finetune_api.protocol.run_commands import Request
from finetune_api.spec.fields import FileName
from finetune_cli.cluster.options import ClusterOptions, HelperPodOptions
from finetune_cli.display.output import InputError
from finetune_cli.local.trainer import ClaimOption
from finetune_cli.run_folders import Access, ask, place_of


def promote(
    run: Annotated[str, typer.Argument(help="A run folder, an alias, a manifest, or ftj/NAME.")],
    alias: Annotated[str, typer.Option(metavar="NAME", help="The alias, beside that run's folder.")],
    force: Annotated[bool, typer.Option("--force", help="Even if the run has not passed its gate.")] = False,
    claim: ClaimOption = None,
    *,
    helper_pod: HelperPodOptions,
    cluster: ClusterOptions,
) -> None:
    """Move an alias to a finished run, forward or back."""
    try:
        TypeAdapter(FileName).validate_python(alias)
    except ValidationError as error:
        raise InputError(f"--alias: {alias!r} is no name of a file. Use letters, digits, -, _ and dots.") from error
    access = Access(claim or [], cluster, helper_pod)
    reply = ask(place_of(run, is_a_run=True), Request(command="promote", alias=alias, force=force), access)
    before = f" It led to {reply.previous}." if reply.previous not in (None, reply.promoted) else ""
    print(one_line(f"{alias} now leads to {reply.promoted}.{before} {reply.note or ''}".strip()))
