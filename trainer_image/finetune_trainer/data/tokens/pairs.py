"""Rows for DPO. A pair is stored as one row: the prompt with the chosen answer, then with the rejected one."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from finetune_api.base import Json
from finetune_trainer.data.cells import decoded_list
from finetune_trainer.data.dropped_rows import Drop
from finetune_trainer.data.errors import bad
from finetune_trainer.data.formats.examples import (
    Chat,
    Example,
    ExampleReader,
    Text,
    as_chat,
    last_answers_start,
    turns_in_text,
    turns_of,
)
from finetune_trainer.data.formats.messages import read_messages
from finetune_trainer.data.images.image_file import IMAGE_COLUMN
from finetune_trainer.data.tokens.encoding import IGNORED, Encoded, Encoder

_BATCH_PAIRS = 256
_SHORTEST_PROMPT_BYTES = 6  # two Chinese characters, or six Latin ones


@dataclass(frozen=True)
class Preference:
    chosen: Example
    rejected: Example


@dataclass(frozen=True)
class EncodedPair(Encoded):
    chosen_length: int


class PairReader(ExampleReader):
    fixed_format = "preference"

    def _example(self, where: str, row: Json) -> Preference:
        system, tools = self._system(where, row), self._tools(where, row)
        self._refuse_inputs_of_one_side(where, row)
        chosen, rejected = self._sides(where, row, system, tools)
        if type(chosen) is not type(rejected):
            raise bad(f"{where} has one answer as text and the other as messages. Give both in the same form.")
        if isinstance(chosen, Chat) and isinstance(rejected, Chat):  # they may part before their last turn
            shared = _shared_length(chosen.messages, rejected.messages)
            if shared == 0:
                raise bad(f"{where}: chosen and rejected differ from the start. Give them one prompt.")
            turns = min(
                shared, *(each.prompt_turns or last_answers_start(each.messages) for each in (chosen, rejected))
            )
            chosen, rejected = replace(chosen, prompt_turns=turns), replace(rejected, prompt_turns=turns)
        if not isinstance(chosen, Text) and not isinstance(rejected, Text):
            chosen = replace(chosen, rival_answer=tuple(as_chat(rejected).messages[-1:]))
            rejected = replace(rejected, rival_answer=tuple(as_chat(chosen).messages[-1:]))
        return Preference(self._with_settings(where, row, chosen), self._with_settings(where, row, rejected))

    def _sides(self, where: str, row: Json, system: str | None, tools: list[Json] | None) -> tuple[Example, Example]:
        """In ms-swift's rows, the chosen side is the row's own conversation or response."""
        lookup, sides = self.columns.lookup, ["chosen", "rejected"]
        if lookup(row, "chosen") is None and lookup(row, "rejected") is not None:
            if lookup(row, "messages") is not None:
                sides[0] = "messages"
            else:
                self.columns.adopt_last_resorts(row, "prompt", "completion")
                sides[0] = next((each for each in ("completion", "output") if lookup(row, each) is not None), "chosen")
        better, worse = (turns_in_text(lookup(row, each)) for each in sides)
        is_named_twice = self.columns.find(row, "messages") == self.columns.find(row, sides[0])
        has_a_prompt = lookup(row, "prompt") or (lookup(row, "messages") and not is_named_twice)
        is_a_conversation = sides[0] == "messages" or (
            not has_a_prompt and isinstance(better, list) and len(better) > 1
        )
        if not is_a_conversation or worse is None:
            chosen, rejected = (self._preference(where, row, each, system, tools) for each in sides)
            return chosen, rejected
        messages = read_messages(where, self.columns.take(row, sides[0]))
        if messages[-1]["role"] != "assistant" and sides[0] == "messages":
            self._required(where, row, "chosen")
        self.columns.take(row, "rejected")
        other = turns_of(where, "assistant", worse)
        if not any(each["role"] == "user" for each in other):  # it takes the place of the last answer
            other = [*map(dict, messages[: last_answers_start(messages)]), *other]
        chosen, rejected = (Chat(each, tools, system, last_answers_start(each)) for each in (messages, other))
        return chosen, rejected

    def _refuse_inputs_of_one_side(self, where: str, row: Json) -> None:
        for column in ("images", "tools"):
            if theirs := decoded_list(self.columns.take(row, f"rejected_{column}")):
                ours = self.columns.lookup(row, column) or row.get(column)
                if theirs != decoded_list(ours):
                    raise bad(
                        f'{where} has "rejected_{column}" that differ from its "{column}", and dpo compares two '
                        "answers to one prompt. Make them agree, or remove the row."
                    )


class PairEncoder(Encoder):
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
    prompt = max(1, _shared_length(chosen.ids.tolist(), rejected.ids.tolist()) if texts else 0)
    chosen.labels[:prompt] = rejected.labels[:prompt] = IGNORED
    is_unlearned = any((side.labels == IGNORED).all() for side in (chosen, rejected))
    is_cut = chosen.truncated or rejected.truncated
    unlearned = (Drop.ANSWER_CUT_OFF if is_cut else Drop.EMPTY_ANSWER) if is_unlearned else None
    same = Drop.SAME_ANSWERS if np.array_equal(chosen.ids, rejected.ids) else None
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
    shared = first[: _shared_length(first, second)].lstrip()
    return bool(shared) and not (shared.isalnum() and len(shared.encode()) < _SHORTEST_PROMPT_BYTES)


def _shared_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
