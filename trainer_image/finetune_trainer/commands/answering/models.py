"""The models that can be asked: one of a run, loaded here, and one at a server with OpenAI's chat API."""

import itertools
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from finetune_api.base import Json
from finetune_api.protocol.job_file import SERVED_KEY_VARIABLE
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.evaluation import Prompted
from finetune_trainer.commands.answering.session import Session
from finetune_trainer.commands.local_model import load_here, rows_that_fit
from finetune_trainer.data.cells import json_text
from finetune_trainer.data.images.image_file import IMAGE_FILE, ImageReader
from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.data.tokens.token_files import EVAL_FILE
from finetune_trainer.evaluation.few_shot import FewShotPrompts, choose_examples, most_prompted_tokens
from finetune_trainer.evaluation.losses import row_losses
from finetune_trainer.evaluation.models import RunModel
from finetune_trainer.generation.answering import OneProcess, answer_in_batches
from finetune_trainer.generation.generator import Generator
from finetune_trainer.generation.prompts import Prompt, PromptTokenizer
from finetune_trainer.models.loading.tokenizer import load_tokenizer
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.held_out import SAMPLE, read_set
from finetune_trainer.run.questions import Question
from finetune_trainer.run.task import read_task
from finetune_trainer.scoring.chat_client import PAUSES, ChatClient, ChatError, ChatServer
from finetune_trainer.scoring.chat_protocol import Completion

Keep = Callable[[dict[int, Answer]], None]  # is given each batch of answers, by their questions' ranks
_REPLY_SECONDS = 300


class LoadedModel:
    """A run's tuned or base model. `rows` is the folder with the rows' images, and any tokens."""

    def __init__(self, session: Session, rows: Path, *, base: bool = False) -> None:
        assert session.run
        (self._folder, self._record), self._rows, self._spec = session.run, rows, session.job.spec
        trusted = self._spec.model.model_copy(update={"trust_remote_code": trusts_code(session)})
        spec = self._spec.model_copy(update={"model": trusted})
        model = RunModel.fetch(self._folder, self._record, spec, base=base)
        system = model.spec.dataset.system_prompt or spec.dataset.system_prompt
        self._model = replace(model, spec=model.spec.with_dataset(system_prompt=system))
        self._images = ImageReader(rows) if (rows / IMAGE_FILE).exists() else None

    @cached_property
    def _generator(self) -> Generator:
        model = self._model
        return load_here(model, ImageProcessor(model.spec, model.weights) if self._images else None)

    @cached_property
    def _prompts(self) -> PromptTokenizer:
        model, processor = self._model, self._generator.processor
        images = (processor, self._images) if processor and self._images else None
        return PromptTokenizer(load_tokenizer(model.spec, model.delivered), model.spec.dataset, images)

    def answer(self, questions: list[Question], new_tokens: int, keep: Keep, prompted: Prompted | None = None) -> None:
        if not questions:
            return
        prompts, generator, longest = self._prompts, self._generator, self._model.spec.dataset.max_length
        few_shot, most = (
            self._few_shot(prompted) if prompted else None,
            most_prompted_tokens(self._record, generator, new_tokens),
        )

        def prompt_of(question: Question) -> Prompt:
            return few_shot.of(question, most) if few_shot else prompts.from_question(question).ending(longest)

        fit = rows_that_fit(self._model, generator, new_tokens)
        for answers in answer_in_batches(questions, prompts, prompt_of, generator, new_tokens, fit, OneProcess()):
            keep(answers)

    def losses(self) -> list[tuple[float, int]]:
        path, size = self._rows / EVAL_FILE, min(8, rows_that_fit(self._model, self._generator, 0)(2048))
        return row_losses(
            self._generator, path, self._images, OneProcess(), size, whole_logits=True, before_batch=lambda: None
        )

    def _few_shot(self, settings: Prompted) -> FewShotPrompts:
        classes, sample = read_task(self._folder).classes, read_set(self._folder, "", SAMPLE, None).questions
        examples = choose_examples(sample, classes, settings.examples)
        return FewShotPrompts(self._prompts, examples, classes, settings, self._spec.dataset.system_prompt)


class ServedModel:
    """The model that the request names. It gets the system prompt of the run that tells how to read the rows."""

    def __init__(self, session: Session) -> None:
        assert session.request.served
        self._served, self._system = session.request.served, session.job.spec.dataset.system_prompt

    def answer(self, questions: list[Question], new_tokens: int, keep: Keep) -> None:
        served, key = self._served, os.environ.get(SERVED_KEY_VARIABLE, "").strip()
        by_rank, one_at_a_time = {str(each.rank): each for each in questions}, threading.Lock()

        def take(rank: str, reply: Completion) -> None:
            with one_at_a_time:
                keep({int(rank): Answer(text=reply.text.strip(), calls=list(reply.calls), is_cut=reply.is_cut)})

        client = ChatClient(ChatServer(served.uri, served.name, key, _REPLY_SECONDS, PAUSES, new_tokens), take)
        try:
            client.ask({rank: self._chat(each) for rank, each in by_rank.items()}, most_refused=0)
        except ChatError as error:
            row = by_rank[error.chat] if error.chat else None
            at = f", at {row.file} line {row.line}" if row else ""
            cure = error.cure.replace("its secret", SERVED_KEY_VARIABLE).replace("its uri", "the URL")
            message = f"The model {served.name} at {served.uri} {error.problem}{at}. {cure}".strip()
            raise JobError(Reason.SCORER_FAILED, f"{message} Any answers so far are kept for the next try.") from error

    def _chat(self, question: Question) -> Json:
        if question.images or question.answer_start:
            what = "an image" if question.images else "the start of its answer"
            message = f"{question.file} line {question.line} has {what}, which is not sent to a served model."
            raise JobError(Reason.INVALID_DATASET, f"{message} Name the run in place of the URL.")
        turns = [{"role": "user", "content": question.prompt}] if isinstance(question.prompt, str) else question.prompt
        if (system := question.system or self._system) and turns[0]["role"] != "system":
            turns = [{"role": "system", "content": system}, *turns]
        return {"messages": _as_messages(turns)} | ({"tools": question.tools} if question.tools else {})


def trusts_code(session: Session) -> bool:
    """Only a manifest that the user names may allow a model's own code, and never a run's record."""
    return session.request.spec is not None and session.job.spec.model.trust_remote_code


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
