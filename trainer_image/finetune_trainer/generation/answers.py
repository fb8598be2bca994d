"""Reads the tokens that a model wrote as a server would: its text, its reasoning and its tool calls."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from trl.chat_template_utils import add_response_schema, parse_response

from finetune_api.base import Json
from finetune_trainer.data.chat.answer_text import AnswerText
from finetune_trainer.data.formats.examples import as_chat
from finetune_trainer.generation.prompts import EVAL_ROW, PromptTokenizer, as_example
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question

_THOUGHT_BEGINS = r"<think>|<\|channel>thought|\[THINK\]"
_THOUGHT_ENDS = r"</think>|<channel\|>|\[/THINK\]"


class AnswerParser:
    """Parses the answers to one PromptTokenizer's prompts, whose template says how a call is written."""

    def __init__(self, prompts: PromptTokenizer, stop_ids: list[int]) -> None:
        self._tokenizer, self._renderer, self._stop_ids = prompts.tokenizer, prompts.renderer, stop_ids
        self._text = AnswerText(self._tokenizer, stop_ids)
        if not self._has_response_template:
            with suppress(ValueError):  # TRL knows the templates of the large families
                add_response_schema(self._tokenizer)

    @property
    def _has_response_template(self) -> bool:
        return getattr(self._tokenizer, "response_template", None) is not None

    def parse(self, question: Question, prompt: list[int], ids: list[int]) -> Answer:
        """`ids` end with the token that stopped the answer, if one did."""
        whole, calls, reasoning = question.answer_start + str(self._tokenizer.decode(ids)), None, None
        text = self._text.continued(question.answer_start, ids)
        if self._has_response_template and self._renderer.used_chat_template:
            message = parse_response(self._tokenizer, ids, prefix=prompt, tools=question.tools)
            calls = [each["function"] for each in message.get("tool_calls") or []] or None
            reasoning = message.get("reasoning_content") or message.get("thinking")
            text = text if calls else self._text.cleaned(message["content"])
        if not reasoning and (ends := list(re.finditer(_THOUGHT_ENDS, whole))):
            reasoning = re.sub(_THOUGHT_BEGINS, "", whole[: ends[-1].start()], count=1)
            text = self._text.cleaned(whole[ends[-1].end() :])
        # A row with no tools may still get a call, unless its own answer is JSON that looks like one.
        if calls is None and (question.tools or question.expected_calls or not any(_calls_in(question.expected or ""))):
            calls = list(_calls_in(whole))
        return Answer(
            text=text.strip(),
            reasoning=(reasoning or "").strip() or None,
            calls=[{"name": each["name"], "arguments": each["arguments"]} for each in calls or []],
            ids=ids,
            is_cut=not ids or ids[-1] not in self._stop_ids,
        )

    def can_parse_calls(self, question: Question) -> bool:
        """Whether the expected calls come back from the text that training would make of them."""
        calls = [{"type": "function", "function": each} for each in question.expected_calls]
        chat = as_chat(as_example(question))
        turns = [*chat.messages, {"role": "assistant", "content": "", "tool_calls": calls}]
        rendered = self._renderer.render(EVAL_ROW, replace(chat, messages=turns, prompt_turns=len(turns) - 1))
        start, end = rendered.learned[-1]
        prompt, ids = (
            self._tokenizer.encode(each, add_special_tokens=False)
            for each in (rendered.text[:start], rendered.text[start:end])
        )
        found = self.parse(question, prompt, ids).calls
        return [each["name"] for each in found] == [each["name"] for each in question.expected_calls]


def _calls_in(text: str) -> Iterator[Json]:
    """JSON objects with a name and arguments, as most templates write them, and Mistral's name[ARGS]{...}."""
    decoder, end = json.JSONDecoder(), 0
    for found in re.finditer(r"(?:([\w.-]{1,128})(?:\[CALL_ID\]\w+)?\[ARGS\])?(\{)", text):
        if found.start(2) < end:
            continue
        with suppress(ValueError, RecursionError):
            value, after = decoder.raw_decode(text, found.start(2))
            arguments = next((value[key] for key in ("arguments", "parameters") if key in value), None)
            if found[1]:
                yield {"name": found[1], "arguments": value}
            elif isinstance(value.get("name"), str) and arguments is not None:
                yield {
                    "name": value["name"],
                    "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments,
                }
            else:
                continue
            end = after
