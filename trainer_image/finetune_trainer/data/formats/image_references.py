"""The ways in which a row names an image, or holds it."""

import base64
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from finetune_api.base import Json

_PART_TYPES = ("image", "image_url", "input_image")
_VERTEX_KEYS = ("fileData", "file_data", "inlineData", "inline_data")
# Where the datasets library, transformers, OpenAI, Anthropic, Vertex AI, Bedrock and LLaMA-Factory put it. A path
# beside bytes is only the name that the file once had.
_HOLDERS = """
    bytes base64 data image image_url source s3Location url uri fileUri file_uri path src value
""".split()  # noqa: SIM905
# How PNG, JPEG, GIF and WebP begin in base64.
_BASE64 = re.compile(r"(data:[^,]*;base64,|(?=iVBORw0KGgo|/9j/|R0lGOD|UklGR))([A-Za-z0-9+/=\s]+)")
_SHORTEST_FILE = 40  # in base64
_FILE_NAME = re.compile(r"(?i)\.(png|jpe?g|webp|gif|bmp|tiff?|avif)$")


@dataclass(frozen=True)
class ImageIndex:
    """A part that stands for the column's image of that index."""

    index: int


def image_of_part(part: Json) -> Any:
    found, index = reference_in(part), part.get("index")
    return ImageIndex(index) if found is None and isinstance(index, int) else found


def looks_like_an_image(text: str) -> bool:
    return bool(_FILE_NAME.search(text[-200:]) or (len(text) > _SHORTEST_FILE and _BASE64.fullmatch(text[:200])))


def is_image_part(part: Json) -> bool:
    if media := next((part[key] for key in _VERTEX_KEYS if isinstance(part.get(key), dict)), None):
        return str(media.get("mimeType", media.get("mime_type", "image/"))).startswith("image/")
    return part.get("type") in _PART_TYPES or ("image" in part and "type" not in part and "text" not in part)


def reference_in(value: Any) -> Any:
    """The image in a cell or a part: an ImageReference, None if it only marks a place, or else the unknown value."""
    while isinstance(value, dict):
        holder = next((key for key in (*_VERTEX_KEYS, *_HOLDERS) if value.get(key)), None)
        if holder is None:
            return None if {key for key, item in value.items() if item} <= {"type", "index"} else value
        value = value[holder]
    if isinstance(value, str) and (encoded := _BASE64.fullmatch(value.strip())):
        with suppress(ValueError):
            return base64.b64decode(encoded[2])
    return value.strip() if isinstance(value, str) else value
