"""Writes a question's prompt as training did, and reads a model's answer as a server would."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from transformers import PreTrainedTokenizerBase
from trl.chat_template_utils import add_response_schema, parse_response

from finetune_api.base import Json
from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.chat.answer_text import AnswerText
from finetune_trainer.data.chat.rendering import Renderer
from finetune_trainer.data.formats.examples import Chat, PromptCompletion, as_chat
from finetune_trainer.data.formats.image_markers import image_marker
from finetune_trainer.data.images.collector import StoredImage
from finetune_trainer.data.images.image_file import ImageReader
from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.data.tokens.encoding import begin_ids
from finetune_trainer.data.tokens.image_tokens import with_image_tokens
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question

_WHERE = "A row of dataset.eval"
_THOUGHT_BEGINS = r"<think>|<\|channel>thought|\[THINK\]"
_THOUGHT_ENDS = r"</think>|<channel\|>|\[/THINK\]"


class Asker:
    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        dataset: Dataset,
        stop_ids: list[int],
        images: tuple[ImageProcessor, ImageReader] | None = None,
    ) -> None:
        self.tokenizer, self.stop_ids, self._images = tokenizer, stop_ids, images
        self._renderer = Renderer(tokenizer, dataset.model_copy(update={"loss_on": "auto"}))
        self._begin_ids, self._text = begin_ids(tokenizer), AnswerText(tokenizer, stop_ids)
        if not _has_a_parser(tokenizer):
            with suppress(ValueError):  # TRL knows the templates of the large families
                add_response_schema(tokenizer)

    def prompt_of(self, question: Question) -> tuple[list[int], list[Any]]:
        """Its tokens, and its images in their order there."""
        rendered, pictures = self._renderer.render_question(_WHERE, _example_of(question)), []
        if rendered.image_keys and self._images:
            processor, reader = self._images
            pictures = [reader[int(key)] for key in rendered.image_keys]
            kept = [StoredImage(int(key), each.size) for key, each in zip(rendered.image_keys, pictures, strict=True)]
            rendered = with_image_tokens(_WHERE, rendered, processor, kept)
        ids: list[int] = self.tokenizer.encode(rendered.text, add_special_tokens=False, verbose=False)
        lacks_its_start = rendered.plain and ids[: len(self._begin_ids)] != self._begin_ids
        return (self._begin_ids + ids if lacks_its_start else ids) or self.stop_ids[:1], pictures

    def read(self, question: Question, prompt: list[int], ids: list[int]) -> Answer:
        """`ids` end with the token that stopped the answer, if one did."""
        whole, calls, reasoning = question.answer_start + str(self.tokenizer.decode(ids)), None, None
        text = self._text.continued(question.answer_start, ids)
        if _has_a_parser(self.tokenizer) and self._renderer.used_chat_template:
            message = parse_response(self.tokenizer, ids, prefix=prompt, tools=question.tools)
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
            is_cut=not ids or ids[-1] not in self.stop_ids,
        )

    def reads_the_calls_of(self, question: Question) -> bool:
        """Whether the expected calls come back from the text that training would make of them."""
        calls = [{"type": "function", "function": each} for each in question.expected_calls]
        chat = as_chat(_example_of(question))
        turns = [*chat.messages, {"role": "assistant", "content": "", "tool_calls": calls}]
        rendered = self._renderer.render(_WHERE, replace(chat, messages=turns, prompt_turns=len(turns) - 1))
        start, end = rendered.learned[-1]
        prompt, ids = (
            self.tokenizer.encode(each, add_special_tokens=False)
            for each in (rendered.text[:start], rendered.text[start:end])
        )
        found = self.read(question, prompt, ids).calls
        return [each["name"] for each in found] == [each["name"] for each in question.expected_calls]


def _has_a_parser(tokenizer: PreTrainedTokenizerBase) -> bool:
    return getattr(tokenizer, "response_template", None) is not None


def _example_of(question: Question) -> PromptCompletion | Chat:
    # A row that has reasoning was trained with the prompt that asks for some.
    answer = ({"role": "assistant", "content": "", "reasoning_content": "."},) if question.reasons else ()
    shared: Json = {"system": question.system, "template_args": question.template_args, "other_answer": answer}
    if isinstance(question.prompt, str):
        return PromptCompletion(question.prompt, "", plain_prompt=question.plain_prompt, **shared)
    turns = [each | {"content": _marked(each["content"])} for each in question.prompt]
    images: Any = dict.fromkeys(map(str, question.images))
    return Chat(turns, question.tools, images=images, **shared)


def _marked(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "".join(image_marker(str(each["number"])) if "number" in each else each["text"] for each in content)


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
