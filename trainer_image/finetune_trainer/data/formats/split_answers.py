"""An answer that a row gives in several messages. They become one turn, since a model writes one turn at a time.

Each part keeps its own flag, so a turn may be learned in part.
"""

import itertools
import re
import secrets
from collections.abc import Iterator

from finetune_api.base import Json
from finetune_trainer.data.errors import bad

PREFIX = "prefix"  # true on a message that only begins an answer, as in Mistral's and DeepSeek's APIs
JOINS_NEXT = "goes_on"  # true on a message that ms-swift would join to the next with nothing between
PREFILL = "prefill"  # of a joined turn: the start that its prompt gave
_PARTS = "parts_learned"  # of a turn that is learned in part: each part's length, and whether it is learned
_LEARN, _SKIP = (f"~{name}{secrets.token_hex(8)}~" for name in ("learn", "skip"))  # no row can hold them
_LOSS_MARKER = re.compile(f"({_LEARN}|{_SKIP})")
_BEFORE_ITS_TEXT = re.compile(r"\s*(?:</?think>\s*)*")


def with_answers_joined(where: str, messages: list[Json]) -> list[Json]:
    joined: list[Json] = []
    for message in messages:
        if message["role"] == "assistant" and joined and _is_continued_by(joined[-1], message):
            message = _joined(where, joined.pop(), message)
        joined.append(message)
    for message in joined:
        message.pop(JOINS_NEXT, None)
    return joined


def with_loss_markers(message: Json) -> Json:
    """A turn with a marker in its text wherever learning begins or ends, which a template passes on like any text."""
    if _PARTS not in message:
        return message
    content, parts = message["content"], message[_PARTS]
    starts = itertools.accumulate(length for length, _ in parts)
    for start, (_, is_learned) in reversed(list(zip(starts, parts[1:], strict=False))):
        place = found.end() if (found := _BEFORE_ITS_TEXT.match(content, start)) else start
        content = content[:place] + (_LEARN if is_learned else _SKIP) + content[place:]
    return {key: value for key, value in message.items() if key != _PARTS} | {"content": content}


def split_at_loss_markers(turn: str) -> Iterator[tuple[str, bool]]:
    """A written turn less the markers of `with_loss_markers`: each span of text, and whether it is learned."""
    first, *rest = _LOSS_MARKER.split(turn)
    yield first, rest[:1] != [_LEARN]
    yield from ((text, marker == _LEARN) for marker, text in zip(rest[::2], rest[1::2], strict=True))


def _is_continued_by(first: Json, second: Json) -> bool:
    """Not if the second is another speaker's, reasons anew, or has text that would move before the first's calls."""
    if first["role"] != "assistant" or first.get("name") != second.get("name"):
        return False
    reasons = "reasoning_content" in second or second["content"].lstrip().startswith("<think>")
    if reasons and (first["content"].strip() or "reasoning_content" in first):
        return False
    return "tool_calls" not in first or not (reasons or second["content"].strip())


def _joined(where: str, first: Json, second: Json) -> Json:
    before, after = first["content"], second["content"]
    are_two_texts = before[-1:].strip() and after[:1].strip() and not before.endswith("think>")
    if are_two_texts and not any(each.get(key) for each in (first, second) for key in (PREFIX, JOINS_NEXT)):
        before += "\n\n"
    turn = first | second | {"content": before + after}
    if calls := [*first.get("tool_calls", ()), *second.get("tool_calls", ())]:
        turn["tool_calls"] = calls
    if first.get(PREFIX) and not second.get(PREFIX):
        turn[PREFILL] = before
        del turn[PREFIX]

    parts = _parts_of(first, len(before))
    if after.strip():
        parts += _parts_of(second, len(after))
    elif "tool_calls" in second and "tool_calls" not in first and {_is_learned(second)} != {parts[-1][1]}:
        raise bad(
            f"{where} has an answer's text and its tool call in two messages, and only one of them is to be learned. "
            "They make one turn, so give both the same flag."
        )
    runs = [(sum(length for length, _ in run), flag) for flag, run in itertools.groupby(parts, lambda part: part[1])]
    turn.pop(_PARTS, None)
    if len(runs) > 1:
        turn[_PARTS] = runs
    if not any(flag for _, flag in runs):
        turn["weight"] = 0
    elif turn.get("weight") == 0:
        del turn["weight"]
    return turn


def _parts_of(message: Json, length: int) -> list[tuple[int, bool]]:
    """Its last part reaches to `length`."""
    *earlier, (_, is_learned) = message.get(_PARTS) or [(length, _is_learned(message))]
    return [*earlier, (length - sum(each for each, _ in earlier), is_learned)]


def _is_learned(message: Json) -> bool:
    return bool(message.get("weight", 1)) and not message.get(PREFIX)
