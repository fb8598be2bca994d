"""Answers many questions greedily, in batches that the ranks share between them."""

import time
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from finetune_trainer.generation.answers import AnswerParser
from finetune_trainer.generation.batches import bands_of, rounds_of
from finetune_trainer.generation.decoding import start_of_all
from finetune_trainer.generation.generator import Generator
from finetune_trainer.generation.prompts import Prompt, PromptTokenizer
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question

T = TypeVar("T")
_ROUND_SECONDS = 3


class Ranks(Protocol):
    """The processes that answer together."""

    rank: int
    size: int

    def gather(self, value: T) -> list[T]: ...


class OneProcess:
    rank, size = 0, 1

    def gather(self, value: T) -> list[T]:
        return [value]


def answer_in_batches(
    questions: list[Question],
    prompts: PromptTokenizer,
    prompt_of: Callable[[Question], Prompt],
    generator: Generator,
    new_tokens: int,
    rows_that_fit: Callable[[int], int],
    ranks: Ranks,
) -> Iterator[dict[int, Answer]]:
    """Yields all ranks' answers of each round, by their questions' ranks. Every rank must read it to its end."""
    by_key = {each.rank: each for each in questions}

    def fitted(key: int) -> Prompt:
        prompt = prompt_of(by_key[key])
        generator.beat()
        return prompt if prompt.images else Prompt(generator.truncate(prompt.ids, new_tokens))

    lengths = {key: len(fitted(key).ids) for key in by_key}
    parser, is_continuous = AnswerParser(prompts, generator.stop_ids), all(ranks.gather(generator.answers_continuously))

    def room_of(key: int) -> int:
        return generator.room_after(lengths[key], new_tokens)

    def of_all_ranks(ours: dict[int, Answer]) -> dict[int, Answer]:
        return {key: each for theirs in reversed(ranks.gather(ours)) for key, each in theirs.items()}

    def continuously(keys: list[int]) -> Iterator[dict[int, Answer]]:
        ids = [fitted(key).ids for key in keys]
        slots = rows_that_fit(max(map(len, ids)) - start_of_all(ids))
        for finished in generator.greedy_as_finished(ids, room_of(keys[0]), slots):
            yield {keys[at]: parser.parse(by_key[keys[at]], ids[at], each) for at, each in finished.items()}

    in_slots = {key: length for key, length in lengths.items() if is_continuous and not by_key[key].images}
    shares = (band[ranks.rank :: ranks.size] for band in bands_of(in_slots, room_of))
    passes, left = (each for keys in shares if keys for each in continuously(keys)), len(in_slots)
    while left:
        answers = of_all_ranks(_for_a_round(passes))
        left -= len(answers)
        yield answers

    padded = {key: length for key, length in lengths.items() if key not in in_slots}
    may_pad = bool(padded) and all(ranks.gather(generator.ignores_padding()))

    def kind_of(key: int) -> tuple[bool, int, int]:
        return bool(by_key[key].images), room_of(key), 0 if may_pad else lengths[key]

    for batches in rounds_of(padded, kind_of, rows_that_fit, ranks.size):
        is_idle, ours = ranks.rank >= len(batches), dict[int, Answer]()
        if generator.is_sharded or not is_idle:
            keys = batches[0][:1] if is_idle else batches[ranks.rank]
            batch = list(map(fitted, keys))
            for key, prompt, ids in zip(keys, batch, generator.greedy(batch, new_tokens), strict=True):
                ours[key] = parser.parse(by_key[key], prompt.ids, ids)
        yield of_all_ranks(ours)


def _for_a_round(passes: Iterator[dict[int, Answer]]) -> dict[int, Answer]:
    """Rounds go by the clock, so that no rank waits long for another."""
    answers, end = dict[int, Answer](), time.monotonic() + _ROUND_SECONDS
    for finished in passes:
        answers |= finished
        if time.monotonic() > end:
            break
    return answers
