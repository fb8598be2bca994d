"""The one way from a question to its tokens, which are those that training would have begun with."""

from dataclasses import dataclass, field
from typing import Any

from transformers import PreTrainedTokenizerBase

from finetune_api.base import Json
from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.chat.rendering import Renderer
from finetune_trainer.data.formats.examples import Chat, PromptCompletion
from finetune_trainer.data.formats.image_markers import image_marker
from finetune_trainer.data.images.collector import StoredImage
from finetune_trainer.data.images.image_file import ImageReader
from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.data.tokens.encoding import begin_ids, with_image_tokens
from finetune_trainer.run.questions import Question

EVAL_ROW = "A row of dataset.eval"  # what an error calls a question


@dataclass(frozen=True)
class Prompt:
    """What a model is given: tokens, and the images in their order there."""

    ids: list[int]
    images: list[Any] = field(default_factory=list)

    def ending(self, tokens: int | None) -> "Prompt":
        """Its last so many tokens, as dataset.maxLength asks. A prompt with images stays whole."""
        return Prompt(self.ids[-tokens:]) if tokens and not self.images else self


class PromptTokenizer:
    """Makes prompts with a model's tokenizer and a dataset's template settings."""

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        dataset: Dataset,
        images: tuple[ImageProcessor, ImageReader] | None = None,
    ) -> None:
        self.tokenizer, self._images, self._begin_ids = tokenizer, images, begin_ids(tokenizer)
        self.renderer = Renderer(tokenizer, dataset.model_copy(update={"loss_on": "auto"}))

    def from_question(self, question: Question) -> Prompt:
        rendered, pictures = self.renderer.render_question(EVAL_ROW, as_example(question)), []
        if rendered.image_keys and self._images:
            processor, reader = self._images
            pictures = [reader[int(key)] for key in rendered.image_keys]
            kept = [StoredImage(int(key), each.size) for key, each in zip(rendered.image_keys, pictures, strict=True)]
            rendered = with_image_tokens(EVAL_ROW, rendered, processor, kept)
        return Prompt(self.tokenize(rendered.text, plain=rendered.plain), pictures)

    def tokenize(self, text: str, *, plain: bool) -> list[int]:
        """A plain text gets the tokenizer's begin tokens. A chat template writes its own."""
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return self._begin_ids + ids if plain and ids[: len(self._begin_ids)] != self._begin_ids else ids


def as_example(question: Question) -> PromptCompletion | Chat:
    # A row that has reasoning was trained with the prompt that asks for some.
    answer = ({"role": "assistant", "content": "", "reasoning_content": "."},) if question.reasons else ()
    shared: Json = {"system": question.system, "template_args": question.template_args, "other_answer": answer}
    if isinstance(question.prompt, str):
        return PromptCompletion(question.prompt, "", plain_prompt=question.plain_prompt, **shared)
    turns = [each | {"content": _with_image_markers(each["content"])} for each in question.prompt]
    images: Any = dict.fromkeys(map(str, question.images))
    return Chat(turns, question.tools, images=images, **shared)


def _with_image_markers(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "".join(image_marker(str(each["number"])) if "number" in each else each["text"] for each in content)
