"""A message whose content is a list of parts, as OpenAI, Anthropic, Vertex AI, Bedrock and LLaMA-Factory write them."""

from dataclasses import dataclass, field
from typing import Any

from finetune_api.base import Json
from finetune_trainer.data.cells import json_text, without_nulls
from finetune_trainer.data.formats.image_markers import UNASSIGNED
from finetune_trainer.data.formats.image_references import image_of_part, is_image_part

IMAGE_PARTS = "image_parts"  # a message's key for its images, until they are placed


@dataclass
class Parts:
    texts: list[str] = field(default_factory=list)
    images: list[Any] = field(default_factory=list)  # one for each UNASSIGNED marker among the texts
    thoughts: list[str] = field(default_factory=list)
    calls: list[Any] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)  # as messages of their own
    unknown: list[Any] = field(default_factory=list)


def read_parts(content: list[Any]) -> Parts:
    parts = Parts()
    for part in content:
        if isinstance(part, str):
            parts.texts.append(part)
        elif not isinstance(part, dict) or not _take(parts, without_nulls(part)):
            parts.unknown.append(part)
    return parts


def _take(parts: Parts, part: Json) -> bool:
    kind = part.get("type", "text")
    if call := _first(part, "functionCall", "function_call", "toolUse") or (kind == "tool_use" and part):
        parts.calls.append(_call(call) if isinstance(call, dict) else call)
    elif kind == "tool_call":
        parts.calls.append(part.get("value", part))
    elif result := _first(part, "functionResponse", "function_response", "toolResult") or (
        kind == "tool_result" and part
    ):
        return isinstance(result, dict) and _take_result(parts, result)
    elif is_image_part(part):
        parts.texts.append(UNASSIGNED)
        parts.images.append(image_of_part(part))
    elif isinstance(thought := _thought(kind, part), str):
        parts.thoughts.append(thought)
    elif "json" in part:
        parts.texts.append(json_text(part["json"]))
    elif isinstance(text := part.get("text", part.get("value") if kind == "text" else None), str):
        parts.texts.append(text)
    else:
        return False
    return True


def _thought(kind: object, part: Json) -> Any:
    if kind in ("reasoning", "thinking", "thought") or part.get("thought") is True:
        return _first(part, "text", "value", "thinking", "reasoning")
    inner: Any = part
    for key in ("reasoningContent", "reasoningText", "text"):
        inner = inner.get(key) if isinstance(inner, dict) else None
    return inner


def _call(call: Json) -> Json:
    return {"id": _first(call, "id", "toolUseId"), "name": call.get("name"), "arguments": _first(call, "args", "input")}


def _take_result(parts: Parts, result: Json) -> bool:
    content, images = _first(result, "response", "content"), []
    if isinstance(content, list) and "content" in result:
        inner = read_parts(content)
        if inner.unknown:
            return False
        content, images = "".join(inner.texts), inner.images
    text = "" if content is None else content if isinstance(content, str) else json_text(content)
    known = {"tool_call_id": _first(result, "toolUseId", "tool_use_id", "id"), "name": result.get("name")}
    known[IMAGE_PARTS] = images
    parts.results.append({"role": "tool", "content": text} | {key: value for key, value in known.items() if value})
    return True


def _first(part: Json, *keys: str) -> Any:
    return next((part[key] for key in keys if part.get(key) is not None), None)
