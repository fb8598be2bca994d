"""Puts held-out rows to a server with OpenAI's chat API, as a client would."""

import itertools
import threading
from collections.abc import Callable

from finetune_api.base import Json
from finetune_trainer.data.cells import json_text
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.questions import Question
from finetune_trainer.scoring.chat_client import Chat, ChatClient, ChatError, ChatServer
from finetune_trainer.scoring.chat_protocol import Completion

Keep = Callable[[dict[int, Answer]], None]  # is given each batch of answers, by their questions' ranks


def why_not_for_a_server(questions: list[Question]) -> str | None:
    for each in questions:
        if each.images or each.answer_start:
            return f"{each.file} line {each.line} has {'an image' if each.images else 'the start of its answer'}"
    return None


def ask_server(server: ChatServer, questions: list[Question], chat_of: Callable[[Question], Chat], keep: Keep) -> None:
    """Raises a ChatError whose problem names the row."""
    by_rank, one_at_a_time = {str(each.rank): each for each in questions}, threading.Lock()

    def take(rank: str, reply: Completion) -> None:
        with one_at_a_time:
            keep({int(rank): Answer(text=reply.text.strip(), calls=list(reply.calls), is_cut=reply.is_cut)})

    try:
        ChatClient(server, take).ask({rank: chat_of(each) for rank, each in by_rank.items()}, most_refused=0)
    except ChatError as error:
        if error.chat:
            error.problem += f", at {by_rank[error.chat].file} line {by_rank[error.chat].line}"
        raise


def as_chat(question: Question, system_prompt: str | None) -> Chat:
    turns = [{"role": "user", "content": question.prompt}] if isinstance(question.prompt, str) else question.prompt
    if (system := question.system or system_prompt) is not None and turns[0]["role"] != "system":
        turns = [{"role": "system", "content": system}, *turns]
    return {"messages": _as_messages(turns)} | ({"tools": question.tools} if question.tools else {})


def _as_messages(turns: list[Json]) -> list[Json]:
    """The API wants a call's arguments as text, and an ID that ties each tool's reply to its call."""
    messages, ids, unanswered = [], (f"call{number:05}" for number in itertools.count()), list[str]()
    for turn in turns:
        message = {"role": turn["role"], "content": turn["content"]}
        for call in (each["function"] for each in turn.get("tool_calls", [])):
            unanswered.append(next(ids))
            function = {"name": call["name"], "arguments": json_text(call["arguments"])}
            message.setdefault("tool_calls", []).append(
                {"id": unanswered[-1], "type": "function", "function": function}
            )
        if turn["role"] == "tool" and unanswered:
            message["tool_call_id"] = unanswered.pop(0)
        messages.append(message)
    return messages
