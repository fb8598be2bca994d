"""From what the user ran to a manifest and its notes."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from finetune_api.base import Json
from finetune_cli.display.output import InputError
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.invocation import Invocation, Tool, tool_of
from finetune_cli.importing.launcher import LAUNCHER_NAMES, convert_launcher, count_devices, read_launcher
from finetune_cli.importing.leftovers import SECRET, note_unread_settings
from finetune_cli.importing.manifest import manifest_for
from finetune_cli.importing.settings import Settings, is_secret
from finetune_cli.importing.tools import axolotl, llama_factory, llama_factory_v1, trl

Method = Literal["sft", "dpo", "kto", "grpo", "distill"]


@dataclass(frozen=True)
class Choices:
    """What the user adds to the config, as the command's options."""

    devices: Annotated[int | None, typer.Option(min=1, max=64, help="Devices on each node, there and here.")] = None
    nodes: Annotated[int | None, typer.Option(min=1, max=1024, help="Nodes, there and here.")] = None
    name: Annotated[str | None, typer.Option(help="The job's name. Unless set, the file's.")] = None
    output_uri: Annotated[str | None, typer.Option(help="In place of output_dir, such as pvc://models/x.")] = None
    method: Annotated[Method | None, typer.Option(help="For a config that does not say, as TRL's do not.")] = None
    tool: Annotated[Tool | None, typer.Option("--from", help="Unless set, told from the settings.")] = None


def convert(invocation: Invocation, choices: Choices) -> tuple[Json | None, Draft]:
    tool = choices.tool or invocation.tool or tool_of(invocation.values)
    if tool is None:
        raise InputError(
            f"{invocation.file or 'The command line'} has neither base_model nor model_name_or_path, "
            "so it is no training config of TRL, axolotl or LLaMA-Factory. If it is, name the model there."
        )
    values = dict(invocation.values)
    launcher_options = {name: values.pop(name) for name in LAUNCHER_NAMES if name in values}
    draft, settings = Draft(Path(invocation.file or "").parent), Settings(values)
    environment = Settings(invocation.environment | settings.mapping("env"))
    launcher = read_launcher(draft, Settings(invocation.launcher | launcher_options))
    _put_devices(draft, launcher, environment, choices)
    draft.put("output.uri", choices.output_uri, "--output-uri")

    is_v1 = settings.has("model") or settings.has("train_dataset")
    converter = {Tool.TRL: trl, Tool.AXOLOTL: axolotl}.get(tool) or (llama_factory_v1 if is_v1 else llama_factory)
    converter.convert(draft, settings, environment, choices.method or invocation.method)
    if choices.method not in (None, draft.get("method")):
        draft.note(Kind.REFUSED, "--method", f"it is {choices.method}, but the config says {draft.get('method')}")

    convert_launcher(draft, launcher)
    note_unread_settings(draft, settings, converter.LEFTOVERS)
    _note_variables(draft, environment, invocation.expanded)
    if invocation.own_script:
        draft.note(Kind.CHECK, invocation.own_script, f"its arguments are read as {tool}'s; its code is not read")
    return manifest_for(draft, choices.name or _job_name(invocation.file, draft)), draft


def _put_devices(draft: Draft, launcher: Settings, environment: Settings, choices: Choices) -> None:
    if choices.devices:  # whatever the launcher says, which may be a variable
        draft.nodes, draft.devices_per_node = choices.nodes or 1, choices.devices
    else:
        nodes, draft.devices_per_node = count_devices(launcher, environment)
        draft.nodes = choices.nodes or nodes
    draft.put("compute.nodes", draft.nodes if draft.nodes > 1 else None)
    draft.put("compute.devicesPerNode", draft.devices_per_node if draft.devices_per_node > 1 else None)


def _note_variables(draft: Draft, environment: Settings, expanded: set[str]) -> None:
    for _, name, _ in environment.unread():
        if is_secret(name):
            draft.note(Kind.CHECK, name, SECRET)
        elif name not in expanded:
            draft.note(Kind.CHECK, name, "variables are not copied; if the job needs one, add it to spec.env")


def _job_name(file: str | None, draft: Draft) -> str:
    of_the_model = f"{str(draft.get('model.uri')).rpartition('/')[2]}-{draft.get('method')}"
    for candidate in (Path(file or "").stem, of_the_model):
        if name := re.sub(r"[^a-z0-9]+", "-", candidate.lower())[:63].strip("-"):
            return name
    return "imported"
