"""The model's processor, which says what tokens stand for an image, and what its tower is given.

torch is imported only once there is an image, since rows of text are read without it.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import transformers
from PIL import Image

from finetune_api.reasons import JobError, Reason, gist
from finetune_api.spec import JobSpec

Size = tuple[int, int]
_Result = TypeVar("_Result")
_SMALL = (64, 64)
_ABOUT_THE_TEXT = ("input_ids", "attention_mask")


def is_floats(value: Any) -> bool:
    return hasattr(value, "is_floating_point") and bool(value.is_floating_point())


def with_blank_images(sizes: Sequence[Size], use: Callable[[list[Any]], _Result]) -> _Result:
    """Calls `use` with images that have only a size, since processing a photo takes 700 MB.

    They are meta tensors or, for a processor or a tower that cannot take those, views of a single pixel.
    """
    import torch

    def blank(device: str) -> list[Any]:
        pixel = torch.zeros(3, 1, 1, dtype=torch.uint8, device=device)
        return [pixel.expand(3, height, width) for width, height in sizes]

    try:
        return use(blank("meta"))
    except (NotImplementedError, RuntimeError, TypeError):
        return use(blank("cpu"))


class ImageProcessor:
    """The model's own processor, with the placeholder that its chat template writes for an image."""

    def __init__(self, spec: JobSpec, model_folder: Path) -> None:
        self.texts_for = lru_cache(maxsize=1024)(self._texts_for)
        try:
            self._processor = transformers.AutoProcessor.from_pretrained(
                model_folder, trust_remote_code=spec.model.trust_remote_code
            )
            self.placeholder = str(self._processor.image_token)  # what the chat template writes for an image
            self.small_image = Image.new("RGB", _SMALL, "gray")
            self.small_image_ids: list[int] = self._process([[self.small_image]])["input_ids"][0].tolist()
        except Exception as error:  # each processor fails in ways of its own
            raise JobError(
                Reason.INVALID_MODEL,
                f"model.uri: the rows have images, and {spec.model.uri} has no processor for them that works: "
                f"{gist(error, 300)} Put its preprocessor_config.json and processor_config.json beside the model.",
            ) from error

    def inputs_for(self, images: list[list[Image.Image]], input_ids: Any) -> dict[str, Any]:
        """What the model takes beside the tokens. `images` has each row's."""
        import torch

        made = dict(self._process([each for each in images if each]))
        its_ids, _ = (made.pop(name, None) for name in _ABOUT_THE_TEXT)
        for name in [name for name in made if name.endswith("type_ids")]:  # they tell an image's tokens from text
            made[name] = torch.isin(input_ids, its_ids[made[name] == 1].unique()).long()
        # Llama 4's come in bf16, whatever the model is loaded in.
        return {name: each.float() if is_floats(each) else each for name, each in made.items()}

    def _texts_for(self, sizes: Sequence[Size]) -> list[str]:
        """What takes each placeholder's place in a row. Some processors cut an image up only if it is alone."""
        tokenizer = self._processor.tokenizer
        ids = with_blank_images(sizes, lambda images: self._process([images]))["input_ids"][0]
        return list(tokenizer.decode(ids, clean_up_tokenization_spaces=False).split(tokenizer.eos_token))

    def _process(self, images: list[list[Image.Image]]) -> Any:
        texts = [self._processor.tokenizer.eos_token.join([self.placeholder] * len(each)) for each in images]
        if not self._processor.tokenizer.pad_token:
            self._processor.tokenizer.pad_token = self._processor.tokenizer.eos_token
        return self._processor(images=images, text=texts, padding=True, add_special_tokens=False, return_tensors="pt")
