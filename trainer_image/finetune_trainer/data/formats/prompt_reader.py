"""From a raw row to a prompt with no answer, for the methods that sample."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from finetune_api.base import Json
from finetune_api.reasons import JobError
from finetune_trainer.data.cells import decode_list, normalized_name
from finetune_trainer.data.errors import bad
from finetune_trainer.data.formats.example_reader import ExampleReader
from finetune_trainer.data.formats.examples import Chat, Prompt, PromptCompletion, as_chat
from finetune_trainer.data.formats.messages import as_text, read_messages
from finetune_trainer.data.formats.split_answers import PREFIX
from finetune_trainer.data.formats.unused_columns import is_given_with_a_question

_WHOLE_CONVERSATIONS = ("messages", "conversation", "conversations")


class PromptReader(ExampleReader):
    """Makes a Prompt of each row, and keeps its other columns for the rewards."""

    fixed_format = "prompt"

    @cached_property
    def _taken(self) -> set[str]:
        return {"prompt", *self._source.columns.as_written().values()}

    def _example(self, where: str, row: Json) -> Prompt:
        if all(self.columns.lookup(row, each) is None for each in ("prompt", "messages", "instruction")):
            self.columns.adopt_fallback_names(row, "prompt")
        columns = {name: value for name, value in row.items() if name not in self._taken}
        # The rewards may use any, but the model would miss a passage that its question is about.
        self.columns.taken.update(name for name in columns if not is_given_with_a_question(name))
        question, for_rewards = self._question(where, row)
        return Prompt(self._with_settings(where, row, question), for_rewards, columns, self._answer(where, row))

    def _ends_with_its_answer(self, row: Json) -> bool:
        """Whether an assistant's last message is a whole answer, as in a row for sft. In a prompt it begins one."""
        name = self.columns.find(row, "prompt")
        return name is None or normalized_name(name) in _WHOLE_CONVERSATIONS

    def _answer(self, where: str, row: Json) -> Json | None:
        lookup = self.columns.lookup
        turns = (
            decode_list(lookup(row, "prompt") or lookup(row, "messages")) if self._ends_with_its_answer(row) else None
        )
        with suppress(JobError):  # training has no use for it, and so refuses no row for it
            last = read_messages(where, turns)[-1] if isinstance(turns, list) and turns else None
            if last and last["role"] == "assistant" and not last.get(PREFIX):
                return last
            given = (lookup(row, name) for name in ("completion", "output"))
            text = as_text(where, "the answer", next((each for each in given if each is not None), None))
            return {"role": "assistant", "content": text} if text.strip() or self.is_for_a_stored_run else None
        return None

    def _question(self, where: str, row: Json) -> tuple[PromptCompletion | Chat, str | list[Json]]:
        """For the model, and for the rewards."""
        lookup, system = self.columns.lookup, self._system(where, row)
        prompt = lookup(row, "prompt")
        if prompt is None and lookup(row, "messages") is None and lookup(row, "instruction") is not None:
            question = _unanswered(self._instruction(where, row, "", system))
            return question, question.messages if isinstance(question, Chat) else question.prompt
        prompt = decode_list(self.columns.take(row, "messages")) if prompt is None else None
        prompt = prompt if isinstance(prompt, list) else self._prompt(where, row)
        tools = self._tools(where, row)
        if not isinstance(prompt, list):
            pair = PromptCompletion(as_text(where, f'"{self.columns.name_of("prompt")}"', prompt), "", system)
            question = replace(as_chat(pair), tools=tools) if tools else pair
            return _unanswered(self._with_history(where, row, question)), pair.prompt
        messages = read_messages(where, prompt)
        last, start = messages[-1], []
        while messages and messages[-1]["role"] == "assistant":  # the model must not see a whole answer
            messages.pop()
        if not messages:
            raise bad(f"{where} has only the assistant's turns. Add the question that they answer.")
        is_prefill = last["role"] == "assistant" and (last.get(PREFIX) or not self._ends_with_its_answer(row))
        if is_prefill and not self.is_for_a_stored_run:
            if last.keys() & {"tool_calls", "reasoning_content"}:
                raise bad(
                    f"{where}: the prompt ends with an assistant's tool call or reasoning, which the model cannot go "
                    "on from. Give the answer's start as its content, or remove that message."
                )
            start = [last | {PREFIX: True}] if last["content"].strip() else []
        return self._with_history(where, row, Chat([*messages, *start], tools, system)), messages


def _unanswered(question: PromptCompletion | Chat) -> PromptCompletion | Chat:
    return replace(question, messages=question.messages[:-1]) if isinstance(question, Chat) else question
