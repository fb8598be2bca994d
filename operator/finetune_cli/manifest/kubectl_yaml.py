"""Reads YAML as kubectl does, which differs from PyYAML: 2e-5 is a number, and a date or 1:30 is text."""

import codecs
import json
import math
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from finetune_api.harmless_text import INVISIBLE, spelled_out
from finetune_cli.display.output import InputError

MAX_FILE_BYTES = 16 * 2**20
_MAX_VALUES = 1_000_000  # a few anchors can stand for billions
_MAX_DEPTH = 500
_BOOLEANS = dict.fromkeys(["y", "yes", "true", "on"], True) | dict.fromkeys(["n", "no", "false", "off"], False)
_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "merge": r"<<",
    "bool": "|".join(form for word in _BOOLEANS for form in (word, word.title(), word.upper())),
    "int": r"[-+]?(0[xX][0-9a-fA-F_]+|0[bB][01_]+|0[oO][0-7_]+|[0-9][0-9_]{0,40})",
    "float": r"[-+]?(\.[0-9]+|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]{1,2})?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
}


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    yaml_implicit_resolvers: dict[Any, Any] = {}


class Dumper(yaml.SafeDumper):
    """Quotes whatever kubectl would not read back as text."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def _integer(_: object, node: yaml.ScalarNode) -> int:
    digits = node.value.replace("_", "")
    if re.fullmatch(r"[-+]?0[0-7]+", digits):
        return int(digits, 8)
    return int(digits, 10 if digits.lstrip("+-").isdecimal() else 0)


def _text(dumper: Dumper, text: str) -> yaml.ScalarNode:
    style = '"' if INVISIBLE.search(text) else "|" if "\n" in text else None  # only double quotes take escapes
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=style)


for _kind, _pattern in _PLAIN_SCALARS.items():
    for _side in (_Loader, Dumper):
        _side.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(f"^(?:{_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:bool", lambda _, node: _BOOLEANS[node.value.lower()])
_Loader.add_constructor("tag:yaml.org,2002:int", _integer)
Dumper.add_representer(str, _text)


def print_documents(documents: list[Any]) -> None:
    """Where standard output is not UTF-8, with YAML's own escapes, so that a reader gets the same text."""
    is_utf8 = codecs.lookup(sys.stdout.encoding).name == "utf-8"
    text = yaml.dump_all(documents, Dumper=Dumper, sort_keys=False, allow_unicode=is_utf8, width=120)
    print(spelled_out(text), end="")


def read_documents(name: str) -> list[Any]:
    """The objects in a file, or with `-` on standard input, as the JSON that kubectl would send."""
    text = read_text(name)
    documents = parse_documents(name, text)
    with suppress(yaml.YAMLError):  # JSON that is indented with tabs
        _refuse_repeated_keys(name, text)
    return documents


def parse_documents(name: str, text: str) -> list[Any]:
    try:
        documents = _parse(text)
        budget = iter(range(_MAX_VALUES))
        return [_as_json(document, budget) for document in documents if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        indent = re.match(r"\s*", "".join(text.splitlines()[line : line + 1]))
        hint = " Indent with plain spaces." if indent and indent[0].strip(" ") else " Check its indentation and quotes."
        raise InputError(f"{name} line {line + 1} is no YAML: {error.problem}.{hint}") from error
    except (RecursionError, StopIteration) as error:
        raise InputError(f"{name} is nested too deeply, or its anchors repeat too much.") from error
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise InputError(f"{name} is no YAML that kubectl reads: {' '.join(str(error).split())}") from error


def read_text(name: str) -> str:
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB, so it is no manifest.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name} line {line} is not UTF-8. Save the file as UTF-8.") from error


def _parse(text: str) -> list[Any]:
    try:
        return [json.loads(text)]  # JSON may be indented with tabs, which YAML may not
    except ValueError:
        _check_depth(text)
        return list(yaml.load_all(text, Loader=_Loader))


def _check_depth(text: str) -> None:
    """By the parser's events, since building the nodes would overflow the C stack."""
    depth = 0
    for event in yaml.parse(text, Loader=_Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise RecursionError


def _refuse_repeated_keys(name: str, text: str) -> None:
    """kubectl keeps the last, and silently loses the fields of the first."""
    children: list[list[Any]] = [[]]  # the first event of each child, for each open collection
    for event in yaml.parse(text, Loader=_Loader):
        if isinstance(event, yaml.NodeEvent):
            children[-1].append(event)
        if isinstance(event, yaml.CollectionStartEvent):
            children.append([])
        elif isinstance(event, yaml.SequenceEndEvent):
            children.pop()
        elif isinstance(event, yaml.MappingEndEvent):
            keys = [each for each in children.pop()[::2] if getattr(each, "value", "<<") != "<<"]
            seen: dict[str, Any] = {}
            if key := next((each for each in keys if seen.setdefault(each.value, each) is not each), None):
                raise InputError(f"{name} line {key.start_mark.line + 1}: {key.value} is written twice. Join the two.")


def _as_json(value: Any, budget: Any, path: tuple[Any, ...] = ()) -> Any:
    next(budget)
    if isinstance(value, dict):
        return {
            _as_key(_as_json(key, budget, path)): _as_json(item, budget, (*path, key)) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_as_json(item, budget, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, str):  # Go reads half of a character as the replacement character
        return re.sub(r"[\ud800-\udfff]", "\ufffd", value)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:  # and such a number as a float
        value = float(str(value))
    if isinstance(value, float) and not math.isfinite(value):
        field = ".".join(map(str, path)) or "the document"
        raise ValueError(f"{field} is {value}, which is no number in JSON. Write a finite one.")
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        return int(value)
    return value if isinstance(value, int | float | None) else str(value)


def _as_key(key: Any) -> str:
    return key if isinstance(key, str) else json.dumps(key)
