"""What the user ran: the tool, its settings and its launcher, from a config file, a script or a command line."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from finetune_api.base import Json
from finetune_cli.display.output import InputError
from finetune_cli.importing.locations import find, parse_mapping, read_mapping
from finetune_cli.importing.settings import Unexpanded, quoted
from finetune_cli.importing.shell import ASSIGNMENT, Script
from finetune_cli.manifest.kubectl_yaml import read_text

_PROGRAM = r"trl|axolotl|llamafactory-cli|lmf|accelerate|torchrun|deepspeed|python[\d.]*"
_HAS_A_COMMAND = re.compile(rf"(^|[\s/])({_PROGRAM})[ \t]+[-\w./\\$\"]", re.MULTILINE)
_LLAMA_FACTORY_KEYS = {"stage", "finetuning_type", "cutoff_len", "template", "dataset", "train_dataset", "model"}
_NO_COMMAND = (
    "Give one of `trl sft`, `trl dpo`, `trl kto`, `trl grpo`, `trl distillation`, their scripts, "
    "`axolotl train` or `llamafactory-cli train`"
)


class Tool(StrEnum):
    TRL = "trl"
    AXOLOTL = "axolotl"
    LLAMA_FACTORY = "llama-factory"


@dataclass
class Invocation:
    values: Json
    file: str | None = None
    tool: Tool | None = None
    method: str | None = None
    launcher: Json = field(default_factory=dict)
    environment: Json = field(default_factory=dict)
    expanded: set[str] = field(default_factory=set)  # the variables that went into the settings
    own_script: str | None = None


def read_invocation(words: list[str]) -> Invocation:
    first, *rest = words
    if rest and (ASSIGNMENT.fullmatch(first) or re.fullmatch(_PROGRAM, Path(first).name)):
        return _from_words(words)
    if first.startswith("--"):
        return Invocation(_options(words))
    if not rest and (" --" in first or _HAS_A_COMMAND.search(first)) and not find(Path(), first):
        return _from_script(first, None)
    invocation = _from_file(first)
    invocation.values |= _options(rest)
    return invocation


def tool_of(values: Json) -> Tool | None:
    if "base_model" in values:
        return Tool.AXOLOTL
    if values.keys() & {"model_name_or_path", "train_dataset"} and values.keys() & _LLAMA_FACTORY_KEYS:
        return Tool.LLAMA_FACTORY
    return Tool.TRL if values.keys() & {"model_name_or_path", "dataset_name"} else None


def _from_file(name: str) -> Invocation:
    text = read_text(name)
    is_script = bool(_HAS_A_COMMAND.search(re.sub(r"#[^\r\n]*", "", text)))
    try:
        values = parse_mapping(name, text)
    except InputError:
        if not is_script:
            raise
        values = {}
    return _from_script(text, name) if is_script and not tool_of(values) else Invocation(values, name)


def _from_words(words: list[str]) -> Invocation:
    environment = {}
    while words and (assignment := ASSIGNMENT.fullmatch(words[0])):
        environment[assignment[1]], words = assignment[2], words[1:]
    invocation = _from_command(words, None)
    if invocation is None:
        raise InputError(f"That is no training command. {_NO_COMMAND}.")
    invocation.environment = environment
    return invocation


def _from_script(text: str, file: str | None) -> Invocation:
    script, found = Script(text), []
    for words in script.commands():
        if invocation := _from_command(words, file):
            invocation.environment, invocation.expanded = dict(script.variables), script.expanded
            found.append(invocation)
    found = [each for each in found if not each.own_script] or found
    if len(found) != 1:
        raise InputError(f"{file or 'The command line'} has {len(found)} training commands. {_NO_COMMAND}.")
    return found[0]


def _from_command(words: list[str], file: str | None) -> Invocation | None:
    start = next((index for index, word in enumerate(words) if re.fullmatch(_PROGRAM, Path(word).name)), None)
    if start is None or {"echo", "pip", "install"}.intersection(words[: start + 3]):
        return None
    for index in range(start, len(words)):
        if entry := _entry_point(words[index:]):
            invocation, arguments = entry
            launcher = [word for word in words[start + 1 : index] if word not in ("launch", "-m", "-u")]
            invocation.launcher = _options([word for word in launcher if not word.startswith("torch.distributed.")])
            _read_arguments(invocation, arguments, file)
            return invocation if invocation.tool or tool_of(invocation.values) else None
    return None


def _entry_point(words: list[str]) -> tuple[Invocation, list[str]] | None:
    name, verb = Path(words[0]).name, "".join(words[1:2])
    if name == "trl" and re.fullmatch(r"[a-z]+", verb) and verb != "env":
        return Invocation({}, tool=Tool.TRL, method=verb), words[2:]
    if name in ("axolotl", "llamafactory-cli", "lmf") and verb in ("train", "sft", "dpo"):
        tool = Tool.AXOLOTL if name == "axolotl" else Tool.LLAMA_FACTORY
        return Invocation({}, tool=tool, method=None if verb == "train" else verb), words[2:]
    if name == "axolotl.cli.train":
        return Invocation({}, tool=Tool.AXOLOTL), words[1:]
    if name.endswith(".py") or name.startswith("trl.scripts."):
        method = re.search(r"(?<![a-z])(sft|dpo|grpo|kto|orpo|cpo|ppo|rloo|reward|distillation)(?![a-z])", name)
        is_stock = re.search(r"trl[./]scripts[./]", words[0])
        return Invocation({}, method=method and method[0], own_script=None if is_stock else name), words[1:]
    return None


def _read_arguments(invocation: Invocation, arguments: list[str], file: str | None) -> None:
    config = None
    if arguments and (isinstance(arguments[0], Unexpanded) or arguments[0].endswith((".yaml", ".yml", ".json"))):
        config, *arguments = arguments
    if "--" in arguments:  # axolotl hands what follows to its launcher
        cut = arguments.index("--")
        invocation.launcher |= _options(arguments[cut + 1 :])
        arguments = arguments[:cut]
    if invocation.own_script and not any(word.startswith("--") for word in arguments[:1]):
        arguments = []
    options = _options(arguments)
    config = options.pop("config", config)
    if config is not None:
        path = find(Path(file or "").parent, str(config))
        if path is None:
            raise InputError(f"The command's config {quoted(config)} was not found. Import from where it was run.")
        invocation.values, config = read_mapping(str(path)), str(path)
    invocation.values |= options
    invocation.file = config or file


def _options(words: list[str]) -> Json:
    """`--name value...`, `--name=value`, a bare `--flag`, and LLaMA-Factory's `name=value`."""
    given: dict[str, list[str]] = {}
    last = None
    for number, word in enumerate(words, 1):
        expects_a_value = last is not None and not given[last]
        if re.match(r"--\w", word) or (not expects_a_value and ASSIGNMENT.fullmatch(word)):
            name, equals, value = word.removeprefix("--").partition("=")
            last, *spaced = name.split()
            last = last.replace("-", "_")
            given[last] = [value] if equals else spaced
        elif last is None:  # not quoted, since it could be a credential
            raise InputError(f"Argument {number} belongs to no option. Write settings as `--name value`.")
        else:
            given[last].append(word)
    options: Json = {}
    for name, values in given.items():
        if not values:
            options[name.removeprefix("no_")] = not name.startswith("no_")
        else:
            unexpanded = [value for value in values if isinstance(value, Unexpanded)]
            options[name] = (unexpanded or values)[0] if unexpanded or len(values) == 1 else values
    return options
