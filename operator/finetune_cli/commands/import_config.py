"""finetune import"""

import sys
from typing import Annotated, Literal

import typer

from finetune_api.harmless_text import one_line
from finetune_cli.display.output import Format, FormatOption, InputError, print_json
from finetune_cli.importing.conversion import Choices, convert
from finetune_cli.importing.draft import Kind
from finetune_cli.importing.invocation import Tool, read_invocation
from finetune_cli.manifest.kubectl_yaml import print_documents

Method = Literal["sft", "dpo", "grpo"]


def import_config(
    config: Annotated[
        list[str],
        typer.Argument(
            metavar="CONFIG",
            help="A config file or a shell script; - is standard input. After --, a command line, or settings that "
            "override the file's.",
        ),
    ],
    devices: Annotated[int | None, typer.Option(min=1, max=64, help="Devices on each node, there and here.")] = None,
    nodes: Annotated[int | None, typer.Option(min=1, max=1024, help="Nodes, there and here.")] = None,
    name: Annotated[str | None, typer.Option(help="The job's name. Unless set, the file's.")] = None,
    output_uri: Annotated[str | None, typer.Option(help="In place of output_dir, such as pvc://models/x.")] = None,
    method: Annotated[Method | None, typer.Option(help="For a config that does not say, as TRL's do not.")] = None,
    tool: Annotated[Tool | None, typer.Option("--from", help="Unless set, told from the settings.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Print no manifest if anything is missing.")] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Write a manifest from a TRL, axolotl or LLaMA-Factory config."""
    choices = Choices(tool, method, name, nodes, devices, output_uri)
    manifest, draft = convert(read_invocation(config), choices)
    for line in draft.lines() if manifest else draft.lines(Kind.REFUSED, Kind.MISSING):
        print(one_line(line), file=sys.stderr)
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
