"""The arguments and options of the commands that use the trainer on this machine."""

from pathlib import Path
from typing import Annotated

import typer

from finetune_cli.trainer.process import Claims

FileArgument = Annotated[str, typer.Argument(help="A manifest with one FineTuneJob. Paths in it are relative to it.")]
ClaimOption = Annotated[list[str] | None, typer.Option(metavar="NAME=DIR", help="The folder for pvc://NAME.")]


def parse_claims(options: list[str] | None) -> Claims:
    claims = {}
    for text in options or []:
        name, _, folder = text.partition("=")
        if not name or not folder:
            raise typer.BadParameter(f"{text} is not NAME=DIR.", param_hint="--claim")
        claims[name] = Path(folder).expanduser()
    return claims
