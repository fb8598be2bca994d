"""Conversations in the forms that people bring, as the messages that chat templates take."""

import json
import math
from typing import Any

from finetune_api.base import Json
from finetune_trainer.data.cells import decode_json, decode_list, json_text, without_nested_nulls
from finetune_trainer.data.errors import bad, excerpt
from finetune_trainer.data.formats.message_parts import IMAGE_PARTS, Parts, read_parts
from finetune_trainer.data.formats.split_answers import with_answers_joined
from finetune_trainer.data.formats.turn_flags import pop_flags, refuse_flags_of_parts
from finetune_trainer.data.limits import check_depth, too_deep

_USUAL_ROLES = ("system", "user", "assistant", "tool")
_CALLERS = ("function_call", "tool_call")  # whose content is a call
_ROLES = {
    **{role: role for role in _USUAL_ROLES},
    "developer": "system",
    "human": "user",
    **dict.fromkeys(("function", "ipython", "tool_response", "function_response"), "tool"),
    **dict.fromkeys(("observation", "observations"), "tool"),
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model", "ai", *_CALLERS), "assistant"),
}
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_ROLES_IN_TEXT = ("system", "user", "assistant", "tool", "tool_call", "tool_response")


def read_messages(where: str, value: Any) -> list[Json]:
    turns = decode_list(value)
    if not isinstance(turns, list) or not turns:
        raise bad(f'{where} has {excerpt(value)} where a list of {{"role", "content"}} is needed.')
    if turns is not value:
        check_depth(where, turns)
    messages = [message for number, turn in enumerate(turns, 1) for message in _messages(where, number, turn)]
    return with_answers_joined(where, messages)


def read_history(where: str, value: Any) -> list[Json] | None:
    """Earlier turns, as pairs of a question and its answer or as messages. None if it is neither."""
    if not isinstance(history := decode_list(value), list):
        return None
    if all(isinstance(each, list | tuple) and len(each) == 2 for each in history):
        history = [{"user": question, "assistant": answer} for question, answer in history]
    elif not all(isinstance(each, dict) and each.keys() & {"role", "from"} for each in history):
        return None
    return read_messages(where, history) if history else []


def read_system(where: str, name: str, value: Any) -> str:
    """Vertex AI and Bedrock give it in parts."""
    parts = value.get("parts") if isinstance(value, dict) else value
    if not isinstance(parts, list):
        return as_text(where, name, value)
    if (found := _parts(where, name, parts)).images:
        raise bad(f"{where} has an image in {name}. Move it to the user's turn.")
    return "\n".join(found.texts)


def read_tools(where: str, value: Any) -> list[Json] | None:
    tools = decode_json(value) or None
    if tools is None:
        return None
    check_depth(where, tools)
    if isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools):
        declared = [each for tool in without_nested_nulls(tools) for each in _declared(tool)]
        if all(isinstance(each["function"], dict) for each in declared):
            return declared
    raise bad(f'{where} has {excerpt(value)} for "tools", where a list of JSON schemas is needed.')


def as_text(where: str, name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():  # a table with one gap turns a column of whole numbers so
        return str(int(value))
    if isinstance(value, bool | int) or (isinstance(value, float) and math.isfinite(value)):  # NaN is a gap
        return json.dumps(value)
    raise bad(f"{where} has {excerpt(value)} for {name}, where text is needed.")


def _messages(where: str, number: int, turn: Any) -> list[Json]:
    """More than one if the turn holds the results of tools, or a question with its answer."""
    is_bare = isinstance(turn, dict) and len(turn) == 2 and isinstance(turn.get("content"), str)
    if is_bare and turn.get("role") in _USUAL_ROLES:  # most are, and the rest would take much of prepare's time
        return [{"role": turn["role"], "content": turn["content"]}]
    # A table fills the keys that a message lacks with null, and templates test for the key alone.
    message = {key.lower(): item for key, item in turn.items() if item is not None} if isinstance(turn, dict) else {}
    speaker = str(_pop_first(message, ("role", "from", "author"))).strip().lower().replace("-", "_")
    if speaker not in _ROLES:
        if exchange := _exchange(message):
            return [each for half in exchange for each in _messages(where, number, half)]
        cure = 'It needs a "role" that is system, user, assistant or tool.'
        raise bad(f"{where}: message {number} is {excerpt(turn)}. {cure}")
    role, name = _ROLES[speaker], f'the "content" of message {number}'
    content = _pop_first(message, ("content", "value", "parts", "refusal"))
    calls = _pop_first(message, ("tool_calls", "function_call", "tool_call"))
    if speaker in _CALLERS and not calls:
        calls, content = _calls_and_reasoning(content)
    if (
        role == "tool"
        and isinstance(content, dict | list)
        and (isinstance(content, dict) or read_parts(content).unknown)
    ):
        content = json_text(content)
    parts = _parts(where, name, content if isinstance(content, list) else [])
    given = [message.pop(key) for key in _REASONING_KEYS if key in message]
    thoughts = [
        *(as_text(where, f"the reasoning of message {number}", each) for each in given if each),
        *parts.thoughts,
    ]
    reasoning = "\n\n".join(dict.fromkeys(each.strip() for each in thoughts if each.strip()))
    calls = _tool_calls(f"{where}: message {number}", [*_listed(decode_json(calls) or []), *parts.calls])
    if (calls or reasoning) and role != "assistant":
        raise bad(
            f"{where}: message {number} has a tool call or reasoning, but is the {role}'s. Give it to the assistant."
        )
    if isinstance(content, list) and role == "assistant":
        refuse_flags_of_parts(where, number, content)
    if isinstance(content, list) or (content is None and (calls or reasoning)):
        content = "".join(parts.texts)
    found = {"tool_calls": calls, "reasoning_content": reasoning, IMAGE_PARTS: parts.images}
    flags = pop_flags(where, number, message, is_an_answer=role == "assistant")
    message |= {"role": role, "content": as_text(where, name, content)} | flags | {k: v for k, v in found.items() if v}
    return [*parts.results, message] if message["content"] or calls or not parts.results else parts.results


def _exchange(entry: Json) -> list[Json]:
    """ms-swift's ShareGPT rows have {"human", "assistant"} for each round. Its other keys go with the answer."""
    speakers = {_ROLES[key]: key for key in entry if key in _ROLES}
    if not speakers.keys() >= {"user", "assistant"} or "tool" in speakers:
        return []
    turns = [{"role": role, "content": entry[speakers[role]]} for role in _USUAL_ROLES if role in speakers]
    return [*turns[:-1], {key: value for key, value in entry.items() if key not in _ROLES} | turns[-1]]


def _pop_first(message: Json, keys: tuple[str, ...]) -> Any:
    """The first that has anything in it, or else the first that is there. It removes them all."""
    values = [message.pop(key) for key in keys if key in message]
    return next(filter(None, values), values[0] if values else None)


def _calls_and_reasoning(content: Any) -> tuple[Any, str]:
    """ShareGPT's function_call turn may begin with a <think> block."""
    if isinstance(content, str) and content.lstrip().startswith("<think>"):
        thought, tag, calls = content.partition("</think>")
        return calls, thought + tag
    return content, ""


def _parts(where: str, name: str, content: list[Any]) -> Parts:
    parts = read_parts(content)
    for part in parts.unknown:
        raise bad(f"{where} has {excerpt(part)} in {name}. Only text and images can be trained on; remove that part.")
    return parts


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _tool_calls(where: str, calls: list[Any]) -> list[Json]:
    result = []
    for call in map(decode_json, calls):
        function = (call.get("function") or call) if isinstance(call, dict) else None
        if not isinstance(function, dict) or not function.get("name") or not isinstance(function["name"], str):
            raise bad(f'{where} has {excerpt(call)} for a tool call, where {{"name", "arguments"}} is needed.')
        arguments = _arguments(where, _pop_first(dict(function), ("arguments", "parameters", "args")))
        identity = {"id": call["id"]} if call.get("id") else {}
        result.append(identity | {"type": "function", "function": {"name": function["name"], "arguments": arguments}})
    return result


def _arguments(where: str, value: Any) -> Any:
    """OpenAI stores them as JSON text, and exports often encode that again. A template would learn the escapes."""
    while isinstance(value, str) and value.strip():
        try:
            value = json.loads(value, strict=False)
        except RecursionError:
            raise too_deep(where) from None
        except ValueError:
            return value
    check_depth(where, value)
    return {} if value is None or isinstance(value, str) else value


def _declared(tool: Json) -> list[Any]:
    """The functions in an entry of OpenAI's, Anthropic's, Vertex AI's or Bedrock's list of tools."""
    if declarations := tool.get("functionDeclarations") or tool.get("function_declarations"):
        return [{"type": "function", "function": each} for each in _listed(declarations)]
    if "function" in tool:
        return [tool]
    function = dict(tool["toolSpec"] if isinstance(tool.get("toolSpec"), dict) else tool)
    if isinstance(schema := _pop_first(function, ("inputSchema", "input_schema")), dict):
        function["parameters"] = decode_json(schema.get("json", schema))
    return [{"type": "function", "function": function}]


def turns_in_text(value: Any) -> Any:
    """A table's cell holds messages as JSON text. Other JSON is an answer like any other."""
    if not isinstance(value, str) or not value.startswith("[") or '"role"' not in value:
        return value
    turns = decode_json(value)
    is_chat = isinstance(turns, list) and all(
        isinstance(each, dict) and each.get("role") in _ROLES_IN_TEXT and "content" in each for each in turns
    )
    return turns if is_chat else value


def last_answers_start(messages: list[Json]) -> int:
    """An answer to the last question may take several turns, with calls and results."""
    return 1 + max((index for index, each in enumerate(messages) if each["role"] == "user"), default=0)


def is_turns(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and bool(value.keys() & {"role", "from"}))


def turns_of(where: str, role: str, value: Any) -> list[Json]:
    if not is_turns(value):
        value = {"role": role, "content": value}
    return read_messages(where, value if isinstance(value, list) else [value])
