"""Rows for the methods that sample: a prompt's tokens, of which none is learned."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.dropped_rows import Drop
from finetune_trainer.data.formats.examples import Prompt
from finetune_trainer.data.tokens.encoding import IGNORED, Encoded, Encoder
from finetune_trainer.generation.prompts import PromptTokenizer

_BATCH_PROMPTS = 512


class PromptEncoder(Encoder):
    def __init__(self, tokenizer: Any, dataset: Dataset, *arguments: Any) -> None:
        super().__init__(tokenizer, dataset, *arguments)
        self._prompts = PromptTokenizer(tokenizer, dataset)

    def encode(self, examples: Iterable[tuple[str, Any]], *, whole: bool = False) -> Iterator[list[Encoded]]:
        prompts = itertools.starmap(self._encode_prompt, examples)
        while batch := list(itertools.islice(prompts, _BATCH_PROMPTS)):
            yield batch

    def with_columns(self, encoded: Encoded, prompt: Prompt, answer_start: str) -> Encoded:
        """Adds what the method stores beside the tokens."""
        return encoded

    def _encode_prompt(self, where: str, prompt: Prompt) -> Encoded:
        with self._limits(where):
            rendered = self.renderer.render_question(where, prompt.question)
        self._size_of(where, rendered)
        text = rendered.text[: self._characters_for_max_length]
        ids = self._prompts.tokenize(text, plain=rendered.plain) if text else []
        is_too_long = len(ids) > self.max_length  # a prompt that is cut would ask something else
        encoded = Encoded(
            where,
            np.array(ids, dtype=np.int32),
            np.full(len(ids), IGNORED, dtype=np.int32),
            truncated=False,
            dropped=rendered.why_dropped or (Drop.PROMPT_TOO_LONG if is_too_long else None),
            template_token=rendered.template_token,
        )
        return self.with_columns(encoded, prompt, rendered.answer_start)
