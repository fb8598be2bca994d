"""Conversations in OpenAI's and in ShareGPT's form, as the messages that chat templates take."""

import json
import math
from typing import Any

from finetune_api.base import Json
from finetune_trainer.data.errors import bad

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    "developer": "system",
    "human": "user",
    "function": "tool",
    "observation": "tool",
    "function_call": "assistant",
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model"), "assistant"),
}


def read_messages(where: str, value: Any) -> list[Json]:
    turns = decoded(value)
    if not isinstance(turns, list) or not turns:
        raise bad(f'{where} has {shown(value)} where a list of {{"role", "content"}} is needed.')
    return [_message(where, number, turn) for number, turn in enumerate(turns, 1)]


def read_tools(where: str, value: Any) -> list[Json] | None:
    tools = decoded(value) or None
    if tools is None:
        return None
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        raise bad(f'{where} has {shown(value)} for "tools", where a list of JSON schemas is needed.')
    return [tool if "function" in tool else {"type": "function", "function": tool} for tool in _without_nulls(tools)]


def as_text(where: str, name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():  # a table with one gap turns a column of whole numbers so
        return str(int(value))
    if isinstance(value, bool | int) or (isinstance(value, float) and math.isfinite(value)):  # NaN is a gap
        return json.dumps(value)
    raise bad(f"{where} has {shown(value)} for {name}, where text is needed.")


def decoded(value: Any) -> Any:
    """Lists are often stored as JSON text, and in a CSV file they must be."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)[:80]


def _message(where: str, number: int, turn: Any) -> Json:
    # A table fills the keys that a message lacks with null, and templates test for the key alone.
    message = {key.lower(): item for key, item in turn.items() if item is not None} if isinstance(turn, dict) else {}
    speaker = str(message.pop("role", None) or message.pop("from", None)).strip().lower()
    if speaker not in _ROLES:
        raise bad(f'{where}: message {number} is {shown(turn)}. It needs a "role": system, user, assistant or tool.')
    content = message.pop("content", message.pop("value", None))
    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    if speaker == "function_call":
        calls, content = content, ""
    if calls:
        message["tool_calls"] = _tool_calls(f"{where}: message {number}", calls)
    name = f'the "content" of message {number}'
    return message | {
        "role": _ROLES[speaker],
        "content": _content(where, name, "" if content is None and calls else content),
    }


def _content(where: str, name: str, content: Any) -> str:
    if not isinstance(content, list):
        return as_text(where, name, content)
    texts: list[Any] = [part.get("text") if isinstance(part, dict) else part for part in content]
    for part, text in zip(content, texts, strict=True):
        if not isinstance(text, str):
            raise bad(f"{where} has {shown(part)} in {name}. Only text can be trained on; remove that part.")
    return "".join(texts)


def _tool_calls(where: str, value: Any) -> list[Json]:
    calls = decoded(value)
    result = []
    for call in calls if isinstance(calls, list) else [calls]:
        function = (call.get("function") or call) if isinstance(call, dict) else None
        if not isinstance(function, dict) or not function.get("name"):
            raise bad(f'{where} has {shown(call)} for a tool call, where {{"name", "arguments"}} is needed.')
        # OpenAI stores the arguments as JSON text, which a template would put in quotes a second time.
        arguments = function.get("arguments")
        arguments = decoded(arguments or "{}") if isinstance(arguments, str | None) else _without_nulls(arguments)
        identity = {"id": call["id"]} if call.get("id") else {}
        result.append(identity | {"type": "function", "function": {"name": function["name"], "arguments": arguments}})
    return result


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
