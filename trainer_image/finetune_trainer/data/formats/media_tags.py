"""Refuses a tag that stands for an image, a video, a sound or a box, in a row that has nothing to put in its place."""

import re
from collections.abc import Iterator

from finetune_api.base import Json
from finetune_trainer.data.cells import decode_list, normalized_name
from finetune_trainer.data.errors import bad
from finetune_trainer.data.formats.examples import Chat
from finetune_trainer.data.formats.image_references import looks_like_an_image

# As ms-swift, LLaVA, LLaMA-Factory and MMMU write them, and as some models' own tokens.
_TAG = re.compile(r"<\|?(image|video|audio|ref-object|bbox)(?:[ _](?:\d+|pad|placeholder))?\|?>")
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]+`", re.DOTALL)
_CALLED_A_TAG = re.compile(r"""["']? ?(?:tags?|elements?|tokens?|placeholders?)\b""")
_OF_GROUNDING = ("ref-object", "bbox")


def refuse_unfilled_tags(field: str, where: str, row: Json, chat: Chat, why_no_images: str | None) -> None:
    """Refuses a tag that is left once the chat's images are in place. A plain text comes as an assistant's turn."""
    for message in chat.messages:
        for found in _tags_in(message["content"], chat.messages):
            kind, is_asked = found[1], message["role"] != "assistant"
            if kind == "image" and chat.images and is_asked:  # beside the images, as in "Compare <image 1> with"
                continue
            column = _column_for(kind, row)
            # Prose may name a tag, but hardly begins with one.
            if is_asked or column or not message["content"][: found.start()].strip():
                raise bad(
                    f"{where} has {found[0]}, {_problem(field, kind, column, why_no_images, is_asked=is_asked)}. If "
                    f"the tag is meant as text, set {field}.derive to {{literal_tags: 'true'}}."
                )


def _tags_in(text: str, messages: list[Json]) -> Iterator[re.Match[str]]:
    """Less those that are markup or talk about it: in code, with a closing tag in the row, or called a tag."""
    if not _TAG.search(text):
        return
    prose = _CODE.sub(lambda code: "`" * len(code[0]), text)
    closed = {name for each in messages for name in re.findall(r"</([\w-]+)>", each["content"])}
    for found in _TAG.finditer(prose):
        if found[1] not in closed and not _CALLED_A_TAG.match(prose, found.end()):
            yield found


def _column_for(kind: str, row: Json) -> str | None:
    """The one that seems to hold what the tag stands for."""
    if kind in _OF_GROUNDING:  # by its name alone, since a table's unused columns are not decoded
        return next((name for name in row if normalized_name(name) == "objects"), None)
    for name, cell in row.items():
        if not cell or cell == "[]":
            continue
        if kind in normalized_name(name):
            return name
        first = next(iter(values), None) if isinstance(values := decode_list(cell), list) else cell
        if kind == "image" and isinstance(first, str) and looks_like_an_image(first):
            return name
    return None


def _problem(field: str, kind: str, column: str | None, why_no_images: str | None, *, is_asked: bool) -> str:
    name = column and column[:40]
    if kind in _OF_GROUNDING:
        source = f'whose value is in the column "{name}", which is not read' if name else "and nothing to fill it"
        return f"a placeholder {source}. Write each name and box into the text, in the form that the model knows"
    if kind != "image":
        return f"and no {kind} can be trained on. Remove the row, or give what it holds as text or images"
    if not is_asked:
        return "but only a question can have an image. Move it to a user's turn"
    if why_no_images:
        return f"but no image can be used, since {why_no_images}"
    example = f", like {{images: {name}}}" if name else ""
    return f"and no image for it. Name the images' column in {field}.columns{example}"
