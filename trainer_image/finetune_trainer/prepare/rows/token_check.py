"""Finds the tokens that would crash a step: those with no embedding, and an image's where there is none."""

from typing import Any

import numpy as np

from finetune_trainer.data.errors import bad
from finetune_trainer.data.tokens.encoding import Encoded


class TokenCheck:
    def __init__(self, tokenizer: Any = None, embedded: int = 2**31, image_token_id: int | None = None) -> None:
        self._tokenizer, self._embedded, self._image_token_id = tokenizer, embedded, image_token_id
        self._stray: str | None = None

    def __call__(self, batch: list[Encoded]) -> list[Encoded]:
        for row in (row for row in batch if not row.dropped):
            ids = row.ids[row.ids != self._image_token_id] if row.image_numbers else row.ids
            if (largest := int(np.max(ids))) >= self._embedded:
                raise bad(
                    f"{row.where} has the token {self._tokenizer.convert_ids_to_tokens(largest)}, which the tokenizer "
                    "knows and the model has no embedding for. Remove it from the row, or from the chat template."
                )
            if self._image_token_id is not None and not self._stray and self._image_token_id in ids:
                self._stray = row.where
        return batch

    def refuse_stray_image_tokens(self) -> None:
        """In a run with no images, such a token is text like any other."""
        if self._stray:
            token = self._tokenizer.convert_ids_to_tokens(self._image_token_id)
            raise bad(f"{self._stray} has {token}, the model's token for an image, but no image. Remove the token.")
