"""Has dataset.teacher answer the rows that lack an answer, and the held-out rows for a score of its own."""

import hashlib
import json
import logging
import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from finetune_api.protocol.job_file import TEACHER_KEY_VARIABLE, JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.uris import join_uri
from finetune_api.status.reports import Teaching
from finetune_trainer.data.dropped_rows import Drop
from finetune_trainer.data.errors import bad
from finetune_trainer.data.formats.examples import (
    PLACEHOLDER,
    Chat,
    PromptCompletion,
    Text,
    as_chat,
    with_answer,
    without_answer,
)
from finetune_trainer.data.formats.messages import read_messages
from finetune_trainer.prepare.rows.holding_out import rows_asked_for
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.folder import Output
from finetune_trainer.run.questions import Question
from finetune_trainer.run.teacher_replies import KeptReplies, Reply
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.redaction import SecretFilter
from finetune_trainer.scoring import chat_client, served_answers
from finetune_trainer.scoring.chat_client import ChatClient, ChatError, ChatServer, MisconfiguredError, RefusedError
from finetune_trainer.scoring.chat_protocol import KEY_CURE, Completion

logger = logging.getLogger(__name__)

_FIELD = "dataset.teacher"
_FEW_ROWS, _FEW_OF_THE_ROWS = 5, 0.1  # that it may fail on, unless dataset.maxDroppedFraction is set

Examples = Iterable[tuple[str, Any]]


class Teacher:
    """With `asks` off it sends no request, and a placeholder stands for each answer that is not kept already."""

    def __init__(self, job: JobFile, channel: AgentChannel, *, asks: bool = True) -> None:
        assert job.spec.dataset.teacher
        self._spec, self._settings, self._channel, self._asks = job.spec, job.spec.dataset.teacher, channel, asks
        self._subject = f"{_FIELD}: {self._settings.model} at {self._settings.uri}"
        self._key = os.environ.get(TEACHER_KEY_VARIABLE, "").strip()
        try:
            self._kept = KeptReplies(Output(job, job.spec.output.uri, None if asks else 0).store, self._settings)
        except JobError:
            if asks:
                raise
            self._kept = KeptReplies(None, self._settings)
        self._lock, self.teaching = threading.Lock(), channel.teaching() or Teaching()  # it goes on counting
        self.open_requests = 0  # at most so many new ones does the run need

    def answer_rows(self, training: Examples, evaluation: Examples) -> None:
        """Gets every answer that `filled` will need. It counts them first, and those that a score may need later."""
        chats, answered = dict[str, chat_client.Chat](), [list[str](), list[str]()]
        total = texts = 0
        for side, examples in zip(answered, (training, evaluation), strict=True):
            for where, example in examples:
                if question := _question_in(where, example):
                    chats.setdefault(_key_of(chat := self._chat(question)), chat)
                elif question := _question_in(where, without_answer(example), for_a_score=True):
                    side.append(_key_of(self._chat(question)))
                total, texts = total + 1, texts + isinstance(example, Text)
        if total and texts == total:
            raise bad(
                f"{_FIELD} has nothing to answer, since every row is read as a plain text. If those are the prompts, "
                "set dataset.columns to {prompt: text}."
            )
        for_scores = self._most_for_scores(total, *({key for key in each if key not in chats} for each in answered))
        self._ask(chats, later=for_scores)

    def filled(self, examples: Examples) -> Iterator[tuple[str, Any]]:
        for where, example in examples:
            if question := _question_in(where, example):
                example = self._with_its_answer(where, example, self._reply_to(_key_of(self._chat(question))))
            yield where, example

    def answers_to(self, questions: list[Question]) -> dict[int, Answer]:
        """By the questions' ranks. One that it cannot be asked, or has not answered in full, is left out."""
        chats = {each.rank: self._chat(each) for each in questions if not served_answers.why_not_for_a_server([each])}
        by_key = {_key_of(each): each for each in chats.values()}
        of_the_rows = {_key_of(chats[each.rank]) for each in questions if each.is_by_teacher and each.rank in chats}
        self._ask({key: each for key, each in by_key.items() if key not in of_the_rows or not self._reply_to(key)})
        replies = {rank: self._reply_to(_key_of(each)) for rank, each in chats.items()}
        return {
            rank: Answer(text=each.text, reasoning=each.reasoning, calls=each.calls)
            for rank, each in replies.items()
            if each and not _fault_of(each)
        }

    def _chat(self, question: Question) -> chat_client.Chat:
        if brief := self._settings.system_prompt:
            turns = question.prompt
            turns = turns if isinstance(turns, str) else [each for each in turns if each["role"] != "system"]
            question = question.model_copy(update={"prompt": turns, "system": brief})
        return served_answers.as_chat(question, self._spec.dataset.system_prompt)

    def _most_for_scores(self, rows: int, of_training: set[str], of_evaluation: set[str]) -> int:
        """Which rows are held out is known only once all have their answers."""
        evaluation, held_out = self._spec.evaluation, self._spec.dataset.eval
        if not (evaluation and evaluation.scorers and held_out):
            return 0
        is_split = held_out.is_part_of_training_sources
        unknown = sum(self._reply_to(key) is None for key in (of_training if is_split else of_evaluation))
        return min(unknown, evaluation.rows, 2 * rows_asked_for(held_out, rows) if is_split else unknown)

    def _reply_to(self, request: str) -> Reply | None:
        reply = self._kept.get(request)
        return None if reply and reply.cut_at and reply.cut_at < self._settings.max_tokens else reply

    def _with_its_answer(self, where: str, example: PromptCompletion | Chat, reply: Reply | None) -> Any:
        if reply is None and not self._asks:
            reply = Reply(request="", text=PLACEHOLDER)
        if reply is None or _fault_of(reply):
            return replace(example, left_out=_fault_of(reply))
        calls = [{"type": "function", "function": each} for each in reply.calls]
        turn = {"role": "assistant", "content": reply.text, "reasoning_content": reply.reasoning, "tool_calls": calls}
        return replace(with_answer(example, read_messages(where, [turn])[0]), is_by_teacher=True)

    def _ask(self, chats: dict[str, chat_client.Chat], later: int = 0) -> None:
        replies = {key: self._reply_to(key) for key in chats}
        new, settings = {key: chats[key] for key, each in replies.items() if each is None}, self._settings
        self.open_requests = len(new) + later
        self.teaching.total_answers += len(chats)
        for reply in filter(None, replies.values()):
            self._count(reply)
        # With nothing to pay for now, the later ones are checked when their true number is known.
        if new and (needed := self.teaching.new_answers + self.open_requests) > settings.max_requests:
            raise JobError(
                Reason.INVALID_SPEC,
                f"{_FIELD}.maxRequests is {settings.max_requests:,}, and this run needs {'up to ' * bool(later)}"
                f"{needed:,} new answers, so none was asked for. Raise it, or take fewer rows with dataset.split.",
            )
        if not self._asks:
            return
        self._channel.show_teaching(self.teaching)
        with self._kept:
            if new:
                logger.info(f"Asking the teacher for {len(new):,} answers; {len(chats) - len(new):,} are kept already.")
                self._ask_for(new, self._most_faults(len(chats)))

    def _most_faults(self, count: int) -> int:
        fraction = self._spec.dataset.max_dropped_fraction
        return int(max(_FEW_ROWS, _FEW_OF_THE_ROWS * count) if fraction is None else round(fraction * count, 6))

    def _ask_for(self, chats: dict[str, chat_client.Chat], most_faults: int) -> None:
        settings, faults = self._settings, list[Drop]()
        # A short word is more likely a stand-in, as "ollama" is, than a key.
        secret = SecretFilter({} if self._key.isalpha() else {TEACHER_KEY_VARIABLE: self._key})

        def take(request: str, completion: Completion) -> None:
            reply = _as_reply(request, completion, settings.max_tokens)
            self._kept.keep(reply := Reply.model_validate_json(secret.text(reply.model_dump_json())))
            with self._lock:
                self._count(reply, is_new=True)
                self._channel.show_teaching(self.teaching)
                faults.extend(filter(None, [_fault_of(reply)]))
                if len(faults) > most_faults:  # so that the rest is not paid for
                    raise ChatError(f"has given {len(faults):,} unusable replies", self._cure_for(faults[-1]))

        seconds, pauses = self._spec.stall_seconds / 3, chat_client.PAUSES
        server = ChatServer(settings.uri, settings.model, self._key, seconds, pauses, cuts_at=settings.max_tokens)
        try:
            refused = ChatClient(replace(server, at_once=settings.concurrency), take).ask(
                chats, most_refused=most_faults
            )
        except ChatError as error:
            raise self._failure(error, is_of_the_replies=len(faults) > most_faults) from error
        if first := next(iter(refused.values()), None):
            logger.warning(f"The teacher has refused {len(refused):,} of the requests. It {first}")

    def _cure_for(self, fault: Drop) -> str:
        cause, cure = fault.value
        place = join_uri(self._spec.output.uri, self._kept.folder)
        return f"The last row is left out for {cause}. {cure}. To have the same rows asked again, delete {place}."

    def _failure(self, error: ChatError, *, is_of_the_replies: bool) -> JobError:
        message, reason = f"{self._subject} {error.problem}.", Reason.TEACHER_UNAVAILABLE
        if isinstance(error, RefusedError):
            message += " It refuses too many rows."
        if error.cure == KEY_CURE and not self._key:
            message += f" It was sent no key, which `finetune run` takes from {TEACHER_KEY_VARIABLE}."
        if is_of_the_replies or isinstance(error, MisconfiguredError | RefusedError):
            reason = Reason.INVALID_TEACHER
        return JobError(reason, f"{message} {error.cure} The answers that it has given are kept.".replace("  ", " "))

    def _count(self, reply: Reply, *, is_new: bool = False) -> None:
        self.teaching.answers += 1
        self.teaching.new_answers += is_new
        self.teaching.prompt_tokens += reply.prompt_tokens
        self.teaching.completion_tokens += reply.completion_tokens


def _question_in(where: str, example: Any, *, for_a_score: bool = False) -> Question | None:
    """What the teacher is asked, or None if the row has its answer, or asks nothing."""
    if example is None or isinstance(example, Text) or example.is_marked_bad:
        return None
    chat = as_chat(example)
    *turns, last = chat.messages
    if last["role"] != "assistant":
        turns.append(last)
    elif last["content"].strip() or "tool_calls" in last:
        return None
    if not turns or turns[-1]["role"] in ("system", "assistant") or not turns[-1]["content"].strip():
        return None
    if chat.images and not for_a_score:
        raise bad(f"{where} has an image and no answer, and {_FIELD} is asked only about text. Add its answer.")
    return Question(prompt=turns, system=chat.system, tools=chat.tools)


def _key_of(chat: chat_client.Chat) -> str:
    return hashlib.sha256(json.dumps(chat, sort_keys=True, default=str).encode()).hexdigest()[:32]


def _as_reply(request: str, completion: Completion, max_tokens: int) -> Reply:
    def whole(text: str) -> str:
        """A server may end a text in the middle of an emoji."""
        return text.strip().encode(errors="ignore").decode()

    return Reply(
        request=request,
        text=whole(completion.text),
        reasoning=whole(completion.reasoning) or None,
        calls=list(completion.calls),
        cut_at=max_tokens if completion.is_cut else None,
        prompt_tokens=completion.prompt_tokens or 0,
        completion_tokens=completion.completion_tokens or 0,
    )


def _fault_of(reply: Reply | None) -> Drop | None:
    if reply is None:
        return Drop.TEACHER_REFUSED
    if reply.cut_at:
        return Drop.TEACHER_CUT
    if not all(isinstance(each["arguments"], dict) for each in reply.calls):
        return Drop.TEACHER_BAD_CALL
    return None if reply.text or reply.calls else Drop.TEACHER_SILENT
