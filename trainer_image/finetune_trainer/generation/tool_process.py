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
from collections.abc import Callable
from types import ModuleType
from typing import Any

LOADING_SECONDS = 300


def _load(files: dict[str, str], tools: list[dict[str, str]]) -> dict[str, Callable[..., Any]]:
    modules = {}
    for number, (uri, code) in enumerate(files.items()):
        modules[uri] = module = ModuleType(f"finetune_tools_{number}")
        sys.modules[module.__name__] = module  # dataclasses look for it there
        exec(compile(code.encode(errors="surrogateescape"), f"tools-{number}.py", "exec"), vars(module))
    return {each["function"]: getattr(modules[each["uri"]], each["function"]) for each in tools}


def _schemas(functions: dict[str, Callable[..., Any]]) -> list[Any]:
    from transformers.utils.chat_template_utils import get_json_schema

    schemas = [get_json_schema(each) for each in functions.values()]
    for name, schema in zip(functions, schemas, strict=True):
        schema["function"]["name"] = name  # a decorator may have given it another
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
        except (Exception, SystemExit) as error:
            if "files" in request:
                traceback.print_exc()
            reply = {"error": f"{type(error).__name__}: {error}"}
        signal.setitimer(signal.ITIMER_REAL, 0)
        replies.write(json.dumps(reply) + "\n")


if __name__ == "__main__":
    main()
