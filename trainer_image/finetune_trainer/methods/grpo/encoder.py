"""Rows for GRPO: a prompt's tokens, with all that the rewards are told about it."""

import json
from dataclasses import dataclass
from typing import Any

from finetune_api.base import Json
from finetune_trainer.data.errors import bad
from finetune_trainer.data.formats.examples import Prompt, calls_of, without_reasoning
from finetune_trainer.data.tokens.encoding import Encoded
from finetune_trainer.methods.prompts import PromptEncoder
from finetune_trainer.run.questions import Question


@dataclass(frozen=True)
class EncodedPrompt(Encoded):
    for_rewards: str  # JSON: the prompt as the row has it, its other columns, and what it has of the answer


class RewardedPromptEncoder(PromptEncoder):
    """Also notes the columns that it meets, which the rewards may ask for."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.columns: set[str] = set()
        self._kind: type | None = None

    def with_columns(self, encoded: Encoded, prompt: Prompt, answer_start: str) -> Encoded:
        self._kind = self._kind or type(prompt.for_rewards)
        if type(prompt.for_rewards) is not self._kind:
            message = "some prompts are text and some are messages, but a reward takes one form. Use one."
            raise bad(f"{encoded.where}: {message}")
        self.columns.update(prompt.columns)
        for_rewards: Json = {"prompt": prompt.for_rewards, "columns": prompt.columns}
        if not self.renderer.is_for_a_stored_run:
            for_rewards |= {"answer_start": answer_start, "question": self._question(prompt)}
        return EncodedPrompt(**vars(encoded), for_rewards=json.dumps(for_rewards, default=str))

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
