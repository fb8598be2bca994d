"""Runs the user's tools. It is a process of its own, since no thread can be stopped in the middle of 9**9**9.

It reads JSON lines: the tools first, and then one call after another. An alarm ends it if one takes too long.
"""

import asyncio
import inspect
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

LOADING_SECONDS = 300


class _UnusableToolError(Exception):
    pass


@contextmanager
def _blaming(field: str, cure: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        problem = f"{type(error).__name__}: {str(error)[:300].rstrip('.')}"
        raise _UnusableToolError(f"{field} gives {problem}. {cure}") from error


def _load(files: dict[str, str], tools: list[dict[str, str]]) -> dict[str, Callable[..., Any]]:
    modules, functions = dict[str, ModuleType](), dict[str, Any]()
    for index, (uri, name) in enumerate((each["uri"], each["function"]) for each in tools):
        if uri not in modules:
            modules[uri] = module = ModuleType(f"finetune_tools_{index}")
            sys.modules[module.__name__] = module  # dataclasses look for it there
            with _blaming(f"grpo.tools[{index}].uri: loading {uri}", "Mend it. It can import only what the image has."):
                exec(compile(files[uri].encode(errors="surrogateescape"), f"tools-{index}.py", "exec"), vars(module))
        functions[name] = vars(modules[uri]).get(name)
        if not callable(functions[name]):
            known = ", ".join(name for name, each in vars(modules[uri]).items() if inspect.isfunction(each))
            problem = f"grpo.tools[{index}].function: {uri} has no function {name}"
            raise _UnusableToolError(f"{problem}. Name one of its own: {known or 'it has none'}.")
    return functions


def _schemas(functions: dict[str, Callable[..., Any]]) -> list[Any]:
    from transformers.utils.chat_template_utils import get_json_schema

    schemas = []
    for name, function in functions.items():
        cure = "It needs type hints, and a docstring that describes its arguments under `Args:`."
        with _blaming(f"grpo.tools: describing {name}", cure):
            schemas.append(get_json_schema(function))
        schemas[-1]["function"]["name"] = name  # a decorator may have given it another
    return schemas


def _result(function: Callable[..., Any], arguments: dict[str, Any]) -> str:
    value = function(**arguments)
    value = asyncio.run(value) if inspect.iscoroutine(value) else value
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a tool prints goes to the log
    requests, sys.stdin = sys.stdin, open(os.devnull)  # noqa: SIM115, PTH123
    functions: dict[str, Callable[..., Any]] = {}
    for request in map(json.loads, requests):
        signal.setitimer(signal.ITIMER_REAL, request["seconds"])
        try:
            if "files" in request:
                functions = _load(request["files"], request["tools"])
                reply: Any = {"value": _schemas(functions) if request["wants_schemas"] else None}
            else:
                reply = {"value": _result(functions[request["name"]], request["arguments"])}
        except _UnusableToolError as error:
            reply = {"refusal": str(error)}
        except (Exception, SystemExit) as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        signal.setitimer(signal.ITIMER_REAL, 0)
        replies.write(json.dumps(reply) + "\n")


if __name__ == "__main__":
    main()
