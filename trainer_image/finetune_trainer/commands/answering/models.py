"""The models that can be asked: one of a run, loaded here, and one at a server with OpenAI's chat API."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from finetune_api.protocol.job_file import SERVED_KEY_VARIABLE
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.evaluation import Prompted
from finetune_trainer.commands.answering.session import Session
from finetune_trainer.commands.local_model import load_here, rows_that_fit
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
from finetune_trainer.run.held_out import SAMPLE, read_set
from finetune_trainer.run.questions import Question
from finetune_trainer.run.task import read_task
from finetune_trainer.scoring.chat_client import PAUSES, ChatError, ChatServer
from finetune_trainer.scoring.served_answers import Keep, as_chat, ask_server, why_not_for_a_server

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
        if cause := why_not_for_a_server(questions):
            message = f"{cause}, which is not sent to a served model. Name the run in place of the URL."
            raise JobError(Reason.INVALID_DATASET, message)
        server = ChatServer(served.uri, served.name, key, _REPLY_SECONDS, PAUSES, new_tokens)
        try:
            ask_server(server, questions, lambda question: as_chat(question, self._system), keep)
        except ChatError as error:
            cure = error.cure.replace("its secret", SERVED_KEY_VARIABLE).replace("its uri", "the URL")
            message = f"The model {served.name} at {served.uri} {error.problem}. {cure}".strip()
            raise JobError(Reason.SCORER_FAILED, f"{message} Any answers so far are kept for the next try.") from error


def trusts_code(session: Session) -> bool:
    """Only a manifest that the user names may allow a model's own code, and never a run's record."""
    return session.request.spec is not None and session.job.spec.model.trust_remote_code
