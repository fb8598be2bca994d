"""Puts the tokens that stand for a row's images into its text."""

from dataclasses import replace

from finetune_api.reasons import gist
from finetune_trainer.data.chat.rendering import Rendered
from finetune_trainer.data.errors import bad
from finetune_trainer.data.images.collector import StoredImage
from finetune_trainer.data.images.processing import ImageProcessor


def with_image_tokens(where: str, rendered: Rendered, processor: ImageProcessor, images: list[StoredImage]) -> Rendered:
    """The row with the processor's text in each placeholder's place."""
    placeholder = processor.placeholder
    first, *rest = rendered.text.split(placeholder)
    if len(rest) != len(images):
        raise bad(
            f"{where} has {len(images)} images, and the chat template writes {placeholder} {len(rest)} times. Remove "
            "that token from the row's own text, or set tokenizer.chatTemplateFrom to a model that takes images."
        )
    sizes = tuple(each.size for each in images)
    try:
        texts = processor.texts_for(sizes)
    except (ValueError, RuntimeError) as error:
        message = f"{where}: the model's processor refuses an image: {gist(error, 200)} Crop it, or remove the row."
        raise bad(message) from error
    whole, learned, places = first, rendered.learned, []
    for image, text, following in zip(images, texts, rest, strict=True):
        start, growth = len(whole), len(text) - len(placeholder)
        learned = [(begin + growth * (begin > start), end + growth * (end > start)) for begin, end in learned]
        places.append((image.number, (start, start + len(text))))
        whole += text + following
    return replace(rendered, text=whole, learned=learned, images=tuple(places))
