"""Within a message, an image is a marker in the text, so that all that is done to a conversation needs only text."""

import re
import secrets
from collections.abc import Callable

from finetune_api.base import Json

_START = f"~image{secrets.token_hex(8)}:"  # no row can hold it
_MARKER = re.compile(rf"{_START}(\w*)~")


def image_marker(key: str) -> str:
    return f"{_START}{key}~"


UNASSIGNED = image_marker("")  # of an image that is not known yet


def has_image_markers(text: str | None) -> bool:
    return _START in (text or "")


def keys_in(messages: list[Json]) -> list[str]:
    return [key for each in messages for key in _MARKER.findall(each["content"] or "")]


def texts_around(text: str) -> list[str]:
    """The texts before, between and after the images: one more than there are images."""
    return _MARKER.split(text)[::2]


def with_texts_changed(text: str, change: Callable[[str], str]) -> str:
    """The text with `change` applied to each part between its images that is not blank."""
    parts = enumerate(_MARKER.split(text))
    return "".join(image_marker(each) if i % 2 else change(each) if each.strip() else each for i, each in parts)


def as_parts(text: str) -> list[Json]:
    """The content that a server gives to a chat template."""
    parts = enumerate(_MARKER.split(text))
    return [{"type": "image"} if i % 2 else {"type": "text", "text": each} for i, each in parts if i % 2 or each]
