"""finetune import"""

from typing import Annotated

import typer

from finetune_api.harmless_text import one_line
from finetune_cli.display.output import Format, FormatOption, InputError, print_json, print_note
from finetune_cli.importing.conversion import Choices, convert
from finetune_cli.importing.draft import Kind
from finetune_cli.importing.invocation import read_invocation
from finetune_cli.manifest.kubectl_yaml import print_documents


def import_config(
    config: Annotated[
        list[str],
        typer.Argument(
            metavar="CONFIG",
            help="A config file or a shell script; - is standard input. After --, a command line, or settings that "
            "override the file's.",
        ),
    ],
    choices: Choices,
    strict: Annotated[bool, typer.Option("--strict", help="Print no manifest if anything is missing.")] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Write a manifest from a TRL, axolotl or LLaMA-Factory config."""
    manifest, draft = convert(read_invocation(config), choices)
    for line in draft.lines() if manifest else draft.lines(Kind.REFUSED, Kind.MISSING):
        print_note(one_line(line))
    if manifest is None:
        raise typer.Exit(1)
    if strict and draft.has(Kind.MISSING):
        raise InputError("No manifest, because of --strict. Remove what is missing from the config, or that option.")
    if output == Format.JSON:
        print_json(manifest)
        return
    # Whoever reads the manifest later has not seen standard error.
    for line in draft.lines(Kind.MISSING, Kind.DIFFERS):
        print("#", "".join(filter(str.isprintable, line)))
    print_documents([manifest])
