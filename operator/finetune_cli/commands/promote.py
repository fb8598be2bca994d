"""finetune promote"""

from typing import Annotated

import typer
from pydantic import TypeAdapter, ValidationError

from finetune_api.harmless_text import one_line
from finetune_api.protocol.replies import Promotion
from finetune_api.protocol.requests import Promote
from finetune_api.spec.fields import FileName
from finetune_cli.cluster.options import ClusterOptions, HelperPodOptions
from finetune_cli.display.output import InputError
from finetune_cli.outputs.locations import parse_location
from finetune_cli.outputs.requests import ask
from finetune_cli.trainer import ClaimOption, parse_claims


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
    location, request = parse_location(run, is_a_run=True), Promote(alias=alias, force=force)
    reply = ask(location, request, Promotion, parse_claims(claim), cluster, helper_pod)
    before = f" It led to {reply.previous}." if reply.previous not in (None, reply.run) else ""
    print(one_line(f"{alias} now leads to {reply.run}.{before} {reply.note or ''}".strip()))
