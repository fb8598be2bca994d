"""Samples completions in which the model calls tools, and goes on from their replies."""

from collections.abc import Callable
from dataclasses import dataclass, field

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_trainer.data.formats.examples import Chat
from finetune_trainer.generation.answers import AnswerParser
from finetune_trainer.generation.prompts import PromptTokenizer
from finetune_trainer.generation.tools import Tools, calling_turn, calls_a_tool
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question

_MARK = "a reply that no tool gives"
_FUNCTION = "some_function"
_WHERE = "A reply of grpo.tools"
_OF_A_TEMPLATES_TOKEN = '{"error": "Its result has a token of the chat template"}'

# From some prompts and the most new tokens to their answers. Every rank calls it as often, even with no prompt.
Sample = Callable[[list[list[int]], int], list[list[int]]]


@dataclass
class Rollout:
    """One completion, with the tools' replies among its tokens."""

    question: Question
    prompt: list[int]
    ids: list[int] = field(default_factory=list)
    is_the_models: list[int] = field(default_factory=list)  # for each token: 1, or 0 if it is not to be learned
    messages: list[Json] = field(default_factory=list)
    answer: Answer = field(default_factory=lambda: Answer(text=""))  # the model's last turn

    def add(self, ids: list[int], *, is_the_models: bool) -> None:
        self.ids += ids
        self.is_the_models += [int(is_the_models)] * len(ids)


class ReplyWriter:
    """Writes what lies between a turn that calls tools and the model's next one, as the chat template has it."""

    def __init__(self, prompts: PromptTokenizer, stop_ids: list[int]) -> None:
        self._prompts, self._ends = prompts, [str(prompts.tokenizer.decode([each])) for each in stop_ids]

    def tokens_of(self, replies: list[Json]) -> list[int]:
        marked, _ = self._text([replies[0] | {"content": _MARK}, *replies[1:]])
        before, found, _ = marked.partition(_MARK)
        start = max((before.rfind(each) + len(each) for each in self._ends if each in before), default=0)
        if not found or _FUNCTION not in before[:start]:
            raise JobError(
                Reason.INVALID_SPEC,
                "grpo.tools: the model's chat template writes no tool's reply after the turn that calls it. Take one "
                "that does, with tokenizer.chatTemplateFrom.",
            )
        text, has_a_templates_token = self._text(replies)
        if has_a_templates_token:
            text, _ = self._text([each | {"name": _FUNCTION, "content": _OF_A_TEMPLATES_TOKEN} for each in replies])
        return self._prompts.tokenize(text[start:], plain=False)

    def _text(self, replies: list[Json]) -> tuple[str, bool]:
        calls = [{"name": _FUNCTION, "arguments": {}} for _ in replies]
        turns = [{"role": "user", "content": "Go on."}, calling_turn("", calls), *replies]
        rendered = self._prompts.renderer.render_question(_WHERE, Chat(turns))
        return rendered.text, rendered.template_token is not None


@dataclass(frozen=True)
class RolloutSampler:
    parser: AnswerParser
    writer: ReplyWriter
    tools: Tools | None
    most_tokens: int  # of a whole completion
    on_any_rank: Callable[[bool], bool]

    def run(self, rollouts: list[Rollout], sample: Sample) -> None:
        """A completion ends with a turn that calls nothing, or when its turns or its tokens are used up."""
        going = rollouts
        for turns_left in range(self.tools.max_turns if self.tools else 0, -1, -1):
            room = max((self.most_tokens - len(each.ids) for each in going), default=1)
            for rollout, ids in zip(going, sample([each.prompt + each.ids for each in going], room), strict=True):
                self._add_turn(rollout, ids[: self.most_tokens - len(rollout.ids)])
            if not (self.tools and turns_left):
                return
            calling = [each for each in going if calls_a_tool(each.question, each.answer)]
            replies = self.tools.replies_to([each.answer.calls for each in calling])
            going = [each for each, theirs in zip(calling, replies, strict=True) if self._add_replies(each, theirs)]
            if not self.on_any_rank(bool(going)):
                return

    def _add_turn(self, rollout: Rollout, ids: list[int]) -> None:
        rollout.answer = answer = self.parser.parse(rollout.question, rollout.prompt + rollout.ids, ids)
        rollout.messages.append(calling_turn("" if answer.calls else answer.text, answer.calls))
        rollout.add(ids, is_the_models=True)

    def _add_replies(self, rollout: Rollout, replies: list[Json]) -> bool:
        """Whether they have left the model room to go on."""
        ids = self.writer.tokens_of(replies)
        if has_room := len(rollout.ids) + len(ids) < self.most_tokens:
            rollout.messages += replies
            rollout.add(ids, is_the_models=False)
        return has_room
