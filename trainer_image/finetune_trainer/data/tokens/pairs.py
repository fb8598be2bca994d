"""Rows for DPO. A pair is stored as one row: the prompt with the chosen answer, then with the rejected one."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from finetune_api.base import Json
from finetune_trainer.data.cells import common_prefix_length
from finetune_trainer.data.dropped_rows import Drop
from finetune_trainer.data.errors import bad
from finetune_trainer.data.formats.examples import Preference, Text
from finetune_trainer.data.images.image_file import IMAGE_COLUMN
from finetune_trainer.data.shared_starts import common_start
from finetune_trainer.data.tokens.encoding import IGNORED, Encoded, Encoder

_BATCH_PAIRS = 256
_SHORTEST_PROMPT_BYTES = 6  # two Chinese characters, or six Latin ones


@dataclass(frozen=True)
class EncodedPair(Encoded):
    chosen_length: int


class PairEncoder(Encoder):
    """Tokenizes both sides of each Preference, and joins them into one row."""

    def encode(self, examples: Iterable[tuple[str, Any]], *, whole: bool = False) -> Iterator[list[Encoded]]:
        examples, again = itertools.tee(examples)
        sides = ((where, side) for where, pair in examples for side in (pair.chosen, pair.rejected))
        encoded = itertools.chain.from_iterable(super().encode(sides))
        pairs = (_joined(pair, next(encoded), next(encoded)) for _, pair in again)
        while batch := list(itertools.islice(pairs, _BATCH_PAIRS)):
            yield batch


def sides_of(row: Json) -> tuple[Json, Json]:
    """A stored pair's chosen and rejected sequence."""
    ids, labels, cut = row["input_ids"], row["labels"], row["chosen_length"]
    images = {IMAGE_COLUMN: row[IMAGE_COLUMN]} if IMAGE_COLUMN in row else {}
    chosen, rejected = ({"input_ids": ids[side], "labels": labels[side]} for side in (slice(cut), slice(cut, None)))
    return chosen | images, rejected | images


def _joined(pair: Preference, chosen: Encoded, rejected: Encoded) -> Encoded:
    texts = [side.text for side in (pair.chosen, pair.rejected) if isinstance(side, Text)]
    # The prompt of two plain texts is what they begin with. In any case, nothing predicts the first token.
    prompt = max(1, common_start(chosen.ids, rejected.ids) if texts else 0)
    chosen.labels[:prompt] = rejected.labels[:prompt] = IGNORED
    is_unlearned = any((side.labels == IGNORED).all() for side in (chosen, rejected))
    is_cut = chosen.truncated or rejected.truncated
    unlearned = (Drop.ANSWER_CUT_OFF if is_cut else Drop.EMPTY_ANSWER) if is_unlearned else None
    are_equal = np.array_equal(chosen.ids, rejected.ids)
    same = (Drop.SAME_UNTIL_CUT if is_cut else Drop.SAME_ANSWERS) if are_equal else None
    unasked = Drop.NO_SHARED_PROMPT if texts and not _share_a_prompt(*texts) else None
    dropped = chosen.dropped or rejected.dropped or unasked or unlearned or same
    if not dropped and chosen.image_numbers != rejected.image_numbers:
        raise bad(f"{chosen.where}: chosen and rejected have different images. Give them one prompt.")
    return EncodedPair(
        chosen.where,
        np.concatenate([chosen.ids, rejected.ids]),
        np.concatenate([chosen.labels, rejected.labels]),
        truncated=is_cut,
        dropped=dropped,
        template_token=chosen.template_token or rejected.template_token,
        image_numbers=chosen.image_numbers,
        image_tokens=chosen.image_tokens + rejected.image_tokens,
        chosen_length=len(chosen.ids),
    )


def _share_a_prompt(first: str, second: str) -> bool:
    """Two answers may begin with the same few letters by chance. Not every script has spaces to tell words by."""
    shared = first[: common_prefix_length(first, second)].lstrip()
    return bool(shared) and not (shared.isalnum() and len(shared.encode()) < _SHORTEST_PROMPT_BYTES)
