"""Lets a model that is evaluated call grpo.tools, turn by turn, as a server's client would."""

from collections.abc import Callable, Iterator

from finetune_api.base import Json
from finetune_trainer.devices.group import Group
from finetune_trainer.generation.tools import Tools, calling_turn, calls_a_tool
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question

Answering = Callable[[list[Question]], Iterator[dict[int, Answer]]]


def answer_with_tools(
    questions: list[Question], answer: Answering, tools: Tools, group: Group
) -> Iterator[dict[int, Answer]]:
    """Yields each question's last turn. One that still calls a tool when its turns are used up has no text."""
    for turns_left in range(tools.max_turns, -1, -1):
        by_rank, calling = {each.rank: each for each in questions}, dict[int, Answer]()
        for answers in answer(questions):
            found = {rank: each for rank, each in answers.items() if calls_a_tool(by_rank[rank], each)}
            calling |= found
            unfinished = {rank: each.model_copy(update={"text": ""}) for rank, each in found.items() if not turns_left}
            yield {rank: each for rank, each in answers.items() if rank not in found} | unfinished
        if not (calling and turns_left):
            return
        calls = [each.calls for each in calling.values()]
        replies = group.from_leader(lambda: tools.replies_to(calls))  # noqa: B023
        questions = [_continued(by_rank[rank], *each) for rank, *each in zip(calling, calls, replies, strict=True)]


def _continued(question: Question, calls: list[Json], replies: list[Json]) -> Question:
    turns = [{"role": "user", "content": question.prompt}] if isinstance(question.prompt, str) else question.prompt
    objects = [each if isinstance(each["arguments"], dict) else each | {"arguments": {}} for each in calls]
    return question.model_copy(update={"prompt": [*turns, calling_turn("", objects[: len(replies)]), *replies]})
