"""The examples that every format of row is turned into, and that every later step works on."""

from dataclasses import dataclass, replace

from finetune_api.base import Json
from finetune_trainer.data.dropped_rows import Drop
from finetune_trainer.data.readers.interface import ImageReference

# The prompt that Stanford's Alpaca was trained with, which models tuned on such rows are expected to know.
_ALPACA = "Below is an instruction that describes a task{}. Write a response that appropriately completes the request."
PLACEHOLDER = "(the teacher's answer)"  # in a preview, which asks it nothing


@dataclass(frozen=True)
class Text:
    """A plain text, all of which is learned."""

    text: str


@dataclass(frozen=True, kw_only=True)
class _Exchange:
    template_args: Json | None = None
    is_marked_bad: bool = False
    is_by_teacher: bool = False  # whether dataset.teacher wrote its last answer
    is_undesirable: bool = False  # for kto, which learns from bad answers too
    left_out: Drop | None = None  # why it is dropped, where its text does not show that
    # For dpo, the other side's last turn. Both need one prompt, and reasoning in either may change it.
    other_answer: tuple[Json, ...] = ()


@dataclass(frozen=True)
class PromptCompletion(_Exchange):
    """A prompt and its answer as two texts, which can be joined with or without a chat template."""

    prompt: str
    completion: str
    system: str | None = None
    plain_prompt: str | None = None  # in place of `prompt`, where no chat template is used


@dataclass(frozen=True)
class Chat(_Exchange):
    """A conversation, as the messages that chat templates take."""

    messages: list[Json]
    tools: list[Json] | None = None
    system: str | None = None
    prompt_turns: int = 0  # only the turns after these are learned
    images: dict[str, ImageReference] | None = None  # by the keys of their markers in the messages


Example = Text | PromptCompletion | Chat


def as_chat(example: PromptCompletion | Chat) -> Chat:
    if isinstance(example, Chat):
        return example
    turns = [{"role": "user", "content": example.prompt}, {"role": "assistant", "content": example.completion}]
    shared = {name: getattr(example, name) for name in _Exchange.__annotations__}
    return Chat(turns, system=example.system, prompt_turns=1, **shared)


def with_answer(example: PromptCompletion | Chat, answer: Json) -> PromptCompletion | Chat:
    """The row with that turn at its end, in place of an assistant's that is there."""
    if isinstance(example, PromptCompletion) and answer.keys() == {"role", "content"}:
        return replace(example, completion=answer["content"])
    chat = as_chat(example)
    turns = chat.messages[:-1] if chat.messages[-1]["role"] == "assistant" else chat.messages
    return replace(chat, messages=[*turns, answer])


def without_answer(example: Example) -> Example:
    return example if isinstance(example, Text) else with_answer(example, {"role": "assistant", "content": ""})


def alpaca_prompt(instruction: str, context: str = "") -> str:
    opening = _ALPACA.format(", paired with an input that provides further context" if context else "")
    given = f"### Input:\n{context}\n\n" if context else ""
    return f"{opening}\n\n### Instruction:\n{instruction}\n\n{given}### Response:\n"


@dataclass(frozen=True)
class Preference:
    """The better and the worse answer to one prompt, each as a whole example."""

    chosen: Example
    rejected: Example


@dataclass(frozen=True)
class Prompt:
    """A question for the model to answer by itself, with what the rewards are told about it."""

    question: PromptCompletion | Chat  # with no answer
    for_rewards: str | list[Json]  # the prompt as the row has it
    columns: Json
    answer: Json | None = None  # one that the row has, which only an evaluation looks at


def before_the_answer(example: PromptCompletion | Chat | Prompt) -> tuple[list[Json], Json | None]:
    """The turns that a model is asked with, and the answer that is expected of it, if the row has one."""
    if isinstance(example, Prompt):
        question = example.question
        return as_chat(question).messages[: 1 if isinstance(question, PromptCompletion) else None], example.answer
    turns = as_chat(example).messages
    last = next((index for index in range(len(turns) - 1, 0, -1) if _is_an_answer(turns[index])), None)
    return (turns, None) if last is None else (turns[:last], turns[last])


def _is_an_answer(turn: Json) -> bool:
    has_something = turn["content"].strip() or "tool_calls" in turn
    return turn["role"] == "assistant" and bool(turn.get("weight", 1) and has_something)


def without_reasoning(answer: Json) -> tuple[str, str]:
    """An answer's text, and apart from it its reasoning."""
    thought, _, text = answer["content"].rpartition("</think>")
    return text.strip(), (answer.get("reasoning_content") or thought.strip().removeprefix("<think>")).strip()


def calls_of(answer: Json) -> list[Json]:
    return [each["function"] for each in answer.get("tool_calls", [])]
