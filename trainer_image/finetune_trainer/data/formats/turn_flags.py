"""The keys of a message that say whether it is learned, under the names that the various tools give them."""

import re
from collections.abc import Iterator
from typing import Any

from finetune_api.base import Json
from finetune_trainer.data.cells import decode_json
from finetune_trainer.data.errors import bad, excerpt
from finetune_trainer.data.formats.split_answers import JOINS_NEXT, PREFIX

_OF_MS_SWIFT = ("loss", "loss_scale")
_OF_OTHERS = ("weight", "loss_weight", "train", "training", "trainable", "loss_mask", "learn")
# Each with the value that has the turn learned.
_FLAGS = {**dict.fromkeys(_OF_MS_SWIFT + _OF_OTHERS, True), "masked": False}
_ABOUT_LEARNING = re.compile(r"loss|weights?|mask(ed)?|(train|learn)(ed|ing|able)?|ignored?|skip(ped)?|excluded?")
_NO_FLAG = re.compile(r"(.*_)?(id|idx|index|identifier|time|timestamp|created|at|turn|tokens)")
_SPELLED_FLAGS = ("true", "false", "True", "False")


def pop_flags(where: str, number: int, message: Json, *, is_an_answer: bool) -> Json:
    """Takes a message's flags out, and returns an answer's as a weight unless that is 1."""
    if isinstance(message.get("mask"), bool | int):
        raise bad(f'{where}: message {number} has "mask", which tools read either way. Rename it to masked or train.')
    flags: Json = {JOINS_NEXT: True} if message.keys() & _OF_MS_SWIFT else {}
    weight: float = 1
    for key in _FLAGS.keys() & message.keys():
        value = message.pop(key)
        flag = decode_json(value.lower() or "null") if isinstance(value, str) else value
        if not isinstance(flag, bool | int | float | None) or (flag and flag < 0):
            raise bad(
                f'{where}: message {number} has {excerpt(value)} for "{key}", where true, false, 1 or 0 is needed.'
            )
        if flag is not None and flag == flag:  # pandas writes a gap as NaN
            weight *= flag if _FLAGS[key] else not flag
    if not is_an_answer:
        return {}
    for key, value in message.items():
        if (_is_a_flag(value) or isinstance(value, list)) and _is_about_learning(key):
            raise bad(
                f'{where}: message {number} has {excerpt(value)} for "{key[:40]}", which is no flag that we know. '
                "If it says whether the turn is learned, write train: true or false; if not, rename it."
            )
    return flags if weight == 1 else flags | {"weight": weight or 0}


def refuse_flags_of_parts(where: str, number: int, content: list[Any]) -> None:
    """A part that says it is learned, as parts are anyway, may stay."""
    for part in (each for each in content if isinstance(each, dict)):
        for key, value in part.items():
            if _is_a_flag(value) and _is_about_learning(key.lower()) and _FLAGS.get(key) != value:
                raise bad(
                    f'{where}: a part of message {number} has {excerpt(value)} for "{key[:40]}". Make each part an '
                    "assistant's message of its own, with its flag. They are joined into one turn."
                )


def ignored_flags(message: Json) -> Iterator[str]:
    """A phrase for each number or boolean of a message that changes nothing."""
    for key, value in message.items():
        if key == "weight" and value:
            yield f"a weight of {value:g}, which counts as 1"
        elif key not in ("weight", "content", PREFIX) and _is_a_flag(value) and not _NO_FLAG.fullmatch(key):
            yield f'"{key[:40]}"'


def _is_about_learning(key: str) -> bool:
    return not _NO_FLAG.fullmatch(key) and any(
        _ABOUT_LEARNING.fullmatch(word) for word in re.split(r"[\W_]+|(?<=^is)|(?<=^do)|(?<=^no)", key)
    )


def _is_a_flag(value: Any) -> bool:
    return isinstance(value, bool | int | float) or value in _SPELLED_FLAGS
