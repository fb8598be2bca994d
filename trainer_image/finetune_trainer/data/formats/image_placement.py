"""Gives each of a row's images its place in the conversation."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import xxhash

from finetune_api.base import Json
from finetune_trainer.data.cells import decode_list, without
from finetune_trainer.data.errors import bad, excerpt
from finetune_trainer.data.formats.image_markers import UNASSIGNED, image_marker
from finetune_trainer.data.formats.image_references import ImageIndex, reference_in
from finetune_trainer.data.formats.message_parts import IMAGE_PARTS
from finetune_trainer.data.readers.interface import ImageReference

MAX_IMAGES_IN_A_ROW = 256
TAG = "<image>"
# LLaVA's rows set the tag on a line of its own, which no server would send.
_TAG = re.compile(rf"\A{TAG}\n|\n{TAG}\Z|{TAG}")


@dataclass(frozen=True)
class ImagePlacer:
    """Matches a row's images with the tags and parts that stand for them, and leaves a marker for each."""

    why_no_images: str | None = "this job takes none"  # with the cure
    locate: Callable[[str], ImageReference] = str  # finds a path from the file of the row that is being read

    def place(self, where: str, messages: list[Json], cell: Any) -> tuple[list[Json], dict[str, ImageReference]]:
        """The messages with a marker for each image, and the images by their markers' keys. `cell` is the column's."""
        if self.why_no_images:
            raise bad(f"{where} has an image, but {self.why_no_images}.")
        listed = [each for each in map(reference_in, cells_of(cell)) if each]
        order = [
            each.index for message in messages for each in message.get(IMAGE_PARTS, []) if isinstance(each, ImageIndex)
        ]
        if sorted(order) == list(range(len(listed))):
            listed = [listed[index] for index in order]
        messages = _with_places(messages, len(listed))
        if (places := sum(each[IMAGE_PARTS].count(None) for each in messages)) != len(listed):
            raise bad(
                f"{where} has {places} place{'s' * (places != 1)} for an image, as {TAG} or as parts, and its column "
                f"has {len(listed)}. Make them agree. If it is not called images, name it in dataset.columns.images."
            )
        if (count := sum(len(each[IMAGE_PARTS]) for each in messages)) > MAX_IMAGES_IN_A_ROW:
            raise bad(f"{where} has {count:,} images, and a row may have {MAX_IMAGES_IN_A_ROW}. Split it.")
        images: dict[str, ImageReference] = {}
        for message in messages:
            for own in message.pop(IMAGE_PARTS):
                if message["role"] == "assistant":
                    raise bad(f"{where} has an image in an answer, and a model answers in text. Give it to the user.")
                image = self._located(where, listed.pop(0) if own is None else own)
                key = xxhash.xxh3_128_hexdigest(image if isinstance(image, bytes) else image.encode(errors="replace"))
                images[key] = image
                message["content"] = message["content"].replace(UNASSIGNED, image_marker(key), 1)
        return messages, images

    def _located(self, where: str, image: Any) -> ImageReference:
        if not isinstance(image, str | bytes) or (isinstance(image, str) and image.startswith("data:")):
            raise bad(f"{where} has {excerpt(image)} for an image, where a path, a URI or a file in base64 is needed.")
        return image if isinstance(image, bytes) or "://" in image else self.locate(image)


def cells_of(cell: Any) -> list[Any]:
    """A cell holds one image or a list of them, which a CSV file has as JSON text, or from pandas as Python's."""
    cell = decode_list(cell)
    return [each for each in (cell if isinstance(cell, list) else [cell]) if each and each == each]  # NaN is a gap


def _with_places(messages: list[Json], listed: int) -> list[Json]:
    """Each lists its images, with None for the column's next. Those with no place go before the first question."""
    messages = list(map(_with_its_own_list, messages))
    if any(None in each[IMAGE_PARTS] for each in messages) or (
        not listed and any(each[IMAGE_PARTS] for each in messages)
    ):
        return messages
    asking = [each for each in messages if each["role"] != "assistant"]
    for message in asking:
        own, spots = iter(message[IMAGE_PARTS]), re.findall(f"{UNASSIGNED}|{TAG}", message["content"])
        message[IMAGE_PARTS] = [None if spot == TAG else next(own) for spot in spots]
        message["content"] = _TAG.sub(UNASSIGNED, message["content"])
    question = next((each for each in asking if each["role"] == "user"), None)
    if question and not any(None in each[IMAGE_PARTS] for each in asking):
        question |= {
            IMAGE_PARTS: [None] * listed + question[IMAGE_PARTS],
            "content": UNASSIGNED * listed + question["content"],
        }
    return messages


def _with_its_own_list(message: Json) -> Json:
    """Ollama lists a message's images beside its text."""
    beside = list(map(reference_in, cells_of(message.get("images"))))
    rest = without(message, "images")
    parts = [None if isinstance(each, ImageIndex) else each for each in message.get(IMAGE_PARTS, [])]
    return rest | {IMAGE_PARTS: beside + parts, "content": UNASSIGNED * len(beside) + rest["content"]}
