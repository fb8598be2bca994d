"""Answers many questions greedily, in batches that the ranks share between them."""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from finetune_trainer.generation.answers import AnswerParser
from finetune_trainer.generation.batches import rounds_of
from finetune_trainer.generation.generator import Generator
from finetune_trainer.generation.prompts import Prompt, PromptTokenizer
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question

T = TypeVar("T")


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
    parser, may_pad = AnswerParser(prompts, generator.stop_ids), all(ranks.gather(generator.ignores_padding()))

    def kind_of(key: int) -> tuple[bool, int, int]:
        return bool(by_key[key].images), generator.room_after(lengths[key], new_tokens), 0 if may_pad else lengths[key]

    for batches in rounds_of(lengths, kind_of, rows_that_fit, ranks.size):
        is_idle, ours = ranks.rank >= len(batches), dict[int, Answer]()
        if generator.is_sharded or not is_idle:
            keys = batches[0][:1] if is_idle else batches[ranks.rank]
            batch = list(map(fitted, keys))
            for key, prompt, ids in zip(keys, batch, generator.greedy(batch, new_tokens), strict=True):
                ours[key] = parser.parse(by_key[key], prompt.ids, ids)
        yield {key: each for theirs in reversed(ranks.gather(ours)) for key, each in theirs.items()}
