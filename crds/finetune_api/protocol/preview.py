"""What the trainer answers to `finetune data`."""

from finetune_api.base import Count, Document
from finetune_api.status.warnings import Warnings

PREVIEW_FILE = "preview.json"


class Stretch(Document):
    text: str
    trained: bool


class Example(Document):
    text: str
    trained: str
    stretches: list[Stretch]
    images: list[tuple[Count, Count]] = []  # the width and the height of each


class Preview(Document):
    format: str
    rows: Count
    dropped: Count
    truncated: Count
    longest_row: Count | None = None  # in tokens, if a few rows may be dropped for the devices' sake
    images: Count = 0
    image_tokens: Count = 0
    examples: list[Example]
    warnings: Warnings = []
