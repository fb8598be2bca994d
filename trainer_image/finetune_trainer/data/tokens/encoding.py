"""From examples to token ids and labels, many at a time."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding
from transformers import PreTrainedTokenizerBase

from finetune_api.reasons import gist
from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.cells import common_prefix_length
from finetune_trainer.data.chat.rendering import Rendered, Renderer
from finetune_trainer.data.chat.segments import Span
from finetune_trainer.data.dropped_rows import Drop
from finetune_trainer.data.errors import bad
from finetune_trainer.data.formats.examples import Example
from finetune_trainer.data.images.collector import ImageCollector, StoredImage
from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.data.limits import CHAT_TEMPLATE_SECONDS, MAX_ROW_CHARACTERS, template_limits, too_long

IGNORED = -100
_BATCH_ROWS = 512
_BATCH_CHARACTERS = 2 * 2**20


@dataclass(frozen=True)
class Encoded:
    """A row as token ids and labels, or the reason why it is dropped."""

    where: str
    ids: NDArray[np.int32]
    labels: NDArray[np.int32]
    truncated: bool
    dropped: Drop | None
    template_token: str | None
    image_numbers: tuple[int, ...] = field(default=(), kw_only=True)
    image_tokens: int = field(default=0, kw_only=True)

    @property
    def is_over_length(self) -> bool:
        return self.truncated or self.dropped is Drop.PROMPT_TOO_LONG


class Encoder:
    """Renders and tokenizes examples, and labels the tokens that are learned."""

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        dataset: Dataset,
        max_length: int,
        images: ImageCollector | None = None,
    ) -> None:
        self._tokenizer, self.images = tokenizer, images
        self.max_length = max_length
        # Text beyond this cannot reach the tokens that are kept, so a huge row costs no more than a long one.
        self._characters_for_max_length = (max_length + 1) * max(map(len, tokenizer.get_vocab()))
        self.renderer = Renderer(tokenizer, dataset)
        self.begin_ids = begin_ids(tokenizer)
        self._end_id = tokenizer.eos_token_id

    def encode(self, examples: Iterable[tuple[str, Example]], *, whole: bool = False) -> Iterator[list[Encoded]]:
        """The rows as tokens, in batches. `whole` leaves them uncut, for rows that will go on in another sequence."""
        self._kept_tokens = None if whole else self.max_length
        self.renderer.most_characters = MAX_ROW_CHARACTERS if whole else self._characters_for_max_length
        self.renderer.most_messages = MAX_ROW_CHARACTERS if whole else self.max_length
        batch: list[tuple[str, Rendered]] = []
        characters = 0
        for where, example in self.images.with_images_stored(examples) if self.images else examples:
            with self._limits(where):
                rendered = self.renderer.render(where, example)
            if self.images and rendered.image_keys:
                stored = [self.images.stored[key] for key in rendered.image_keys]
                rendered = with_image_tokens(where, rendered, self.images.processor, stored)
            batch.append((where, rendered))
            characters += self._size_of(where, rendered)
            if len(batch) == _BATCH_ROWS or characters > _BATCH_CHARACTERS:
                yield self._encode(batch)
                batch, characters = [], 0
        if batch:
            yield self._encode(batch)

    def _limits(self, where: str) -> AbstractContextManager[None]:
        return template_limits(f"{where}: the chat template", CHAT_TEMPLATE_SECONDS)

    def _size_of(self, where: str, rendered: Rendered) -> int:
        """Refuses a text that the tokenizer could not take."""
        if len(rendered.text) > MAX_ROW_CHARACTERS:  # a table's row, which no reader has measured
            raise too_long(where)
        try:
            return len(rendered.text.encode())
        except UnicodeEncodeError as error:
            escape = ascii(rendered.text[error.start])[1:-1]
            message = f"{where} has {escape}, which is half of a character, as a cut emoji leaves. Remove it."
            raise bad(message) from error

    def _encode(self, batch: list[tuple[str, Rendered]]) -> list[Encoded]:
        texts = [rendered.text[: self.renderer.most_characters] for _, rendered in batch]
        tokens = self._tokenizer(texts, add_special_tokens=False, return_attention_mask=False, verbose=False)
        encodings: Any = tokens.encodings if self._tokenizer.is_fast else [None] * len(batch)
        return [self._label(*row, *each) for row, *each in zip(batch, tokens["input_ids"], encodings, strict=True)]

    def _label(self, where: str, rendered: Rendered, ids: list[int], encoding: Encoding | None) -> Encoded:
        def tokens_of(span: Span) -> slice:
            if encoding is None:
                return slice(*(self._tokens_before(rendered.text, ids, position) for position in span))
            return _tokens_within(encoding, *span)

        learned, images = np.zeros(len(ids), dtype=bool), [(number, tokens_of(at)) for number, at in rendered.images]
        for span in rendered.learned:
            tokens = tokens_of(span)
            learned[tokens] = True
            if (
                encoding
                and tokens.stop > tokens.start
                and _begins_what_follows(encoding, tokens.stop - 1, rendered.text, span[1])
            ):
                learned[tokens.stop - 1] = False
        for _, tokens in images:
            learned[tokens] = False

        begin = self.begin_ids if rendered.plain and ids[: len(self.begin_ids)] != self.begin_ids else []
        end_ids = [self._end_id] if rendered.needs_end_token and ids[-1:] != [self._end_id] else []
        whole, mask = np.array(begin + ids + end_ids, dtype=np.int32), learned
        if begin or end_ids:
            mask = np.concatenate([np.zeros(len(begin), bool), learned, np.full(len(end_ids), bool(rendered.learned))])
        labels = np.where(mask, whole, np.int32(IGNORED))
        kept = self._kept_tokens or len(whole)
        is_cut, dropped = len(whole) > kept, rendered.why_dropped
        kept = min([kept, *(tokens.start for _, tokens in images if tokens.stop > kept)])  # never within an image
        images = [(number, tokens) for number, tokens in images if tokens.start < kept]
        if not dropped and not mask[1:kept].any():  # nothing predicts the first token
            cut_off = Drop.IMAGES_TOO_LONG if rendered.images else Drop.ANSWER_CUT_OFF
            dropped = cut_off if is_cut else Drop.EMPTY_ANSWER
        return Encoded(
            where,
            whole[:kept],
            labels[:kept],
            is_cut,
            dropped,
            rendered.template_token,
            image_numbers=tuple(number for number, _ in images),
            image_tokens=sum(tokens.stop - tokens.start for _, tokens in images),
        )

    def _tokens_before(self, text: str, ids: list[int], position: int) -> int:
        """For a tokenizer that gives no offsets."""
        prefix = self._tokenizer.encode(text[: min(position, self.renderer.most_characters)], add_special_tokens=False)
        return common_prefix_length(prefix, ids)


def _tokens_within(encoding: Encoding, start: int, end: int) -> slice:
    """A token that straddles the start belongs to the span. A search is far quicker than fetching all offsets."""

    offsets_of: Any = encoding.token_to_chars  # None only for special tokens, and none were added

    def has_begun(index: int) -> bool:
        first, last = offsets_of(index)
        return bool(last > start or first >= start)

    tokens = range(len(encoding))
    first = bisect_left(tokens, True, key=has_begun)
    return slice(first, bisect_left(tokens, end, first, key=lambda index: offsets_of(index)[0]))


def _begins_what_follows(encoding: Encoding, index: int, text: str, end: int) -> bool:
    """An answer's last space may join the next word, as in "yes USER:"."""
    offsets: Any = encoding.token_to_chars(index)
    return bool(text[end : offsets[1]].strip()) and not text[offsets[0] : end].strip()


def begin_ids(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """What the tokenizer puts before a plain text."""
    whole: list[int] = tokenizer.encode("a")
    return whole[: whole.index(tokenizer.encode("a", add_special_tokens=False)[0])]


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
