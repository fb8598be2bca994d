"""Rows for GRPO: a prompt's tokens, with all that the rewards are told about it."""

import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from finetune_api.base import Json
from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.dropped_rows import Drop
from finetune_trainer.data.errors import bad
from finetune_trainer.data.formats.examples import Prompt, calls_of, without_reasoning
from finetune_trainer.data.tokens.encoding import IGNORED, Encoded, Encoder
from finetune_trainer.generation.prompts import PromptTokenizer
from finetune_trainer.run.questions import Question

_BATCH_PROMPTS = 512


@dataclass(frozen=True)
class EncodedPrompt(Encoded):
    for_rewards: str  # JSON: the prompt as the row has it, its other columns, and what it has of the answer


class PromptEncoder(Encoder):
    """Also notes the columns that it meets, which the rewards may ask for."""

    def __init__(self, tokenizer: Any, dataset: Dataset, *arguments: Any) -> None:
        super().__init__(tokenizer, dataset, *arguments)
        self._prompts = PromptTokenizer(tokenizer, dataset)
        self.columns: set[str] = set()
        self._kind: type | None = None

    def encode(self, examples: Iterable[tuple[str, Any]], *, whole: bool = False) -> Iterator[list[Encoded]]:
        prompts = itertools.starmap(self._encode_prompt, examples)
        while batch := list(itertools.islice(prompts, _BATCH_PROMPTS)):
            yield batch

    def _encode_prompt(self, where: str, prompt: Prompt) -> Encoded:
        question = prompt.question
        self._kind = self._kind or type(prompt.for_rewards)
        if type(prompt.for_rewards) is not self._kind:
            raise bad(f"{where}: some prompts are text and some are messages, but a reward takes one form. Use one.")
        self.columns.update(prompt.columns)
        with self._limits(where):
            rendered = self.renderer.render_question(where, question)
        self._size_of(where, rendered)
        text = rendered.text[: self._characters_for_max_length]
        ids = self._prompts.tokenize(text, plain=rendered.plain) if text else []
        for_rewards: Json = {"prompt": prompt.for_rewards, "columns": prompt.columns}
        if not self.renderer.is_for_a_stored_run:
            for_rewards["answer_start"] = rendered.answer_start
            for_rewards["question"] = self._question(prompt)
        is_too_long = len(ids) > self.max_length  # a prompt that is cut would ask something else
        return EncodedPrompt(
            where,
            np.array(ids, dtype=np.int32),
            np.full(len(ids), IGNORED, dtype=np.int32),
            truncated=False,
            dropped=rendered.why_dropped or (Drop.PROMPT_TOO_LONG if is_too_long else None),
            template_token=rendered.template_token,
            for_rewards=json.dumps(for_rewards, default=str),
        )

    def _question(self, prompt: Prompt) -> Json:
        """What a scorer needs of the row beside its prompt, in the fields of a Question."""
        question = {"system": prompt.question.system, "tools": getattr(prompt.question, "tools", None)}
        if prompt.answer and (prompt.answer["content"].strip() or calls_of(prompt.answer)):
            expected = self.renderer.answer_text.cleaned(without_reasoning(prompt.answer)[0]).strip()
            question |= {"expected": expected, "expected_calls": calls_of(prompt.answer)}
        return {name: each for name, each in question.items() if each is not None}


def question_in(for_rewards: Json) -> Question:
    """Of a stored row."""
    return Question(prompt=for_rewards["prompt"], **for_rewards.get("question", {}))
