"""A run's GGUF files on this pod's disk. Each is made when it is first needed, and can be asked or delivered."""

import logging
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from pathlib import Path

from finetune_api.reasons import JobError, Reason
from finetune_trainer.export.answer_schema import SCHEMA_FILE
from finetune_trainer.export.gguf import FIELD, GGUF_FILE, UNQUANTIZED, convert, quantize
from finetune_trainer.export.model_card import card_for_gguf
from finetune_trainer.export.modelfile import MODELFILE
from finetune_trainer.generation.prompting import Prompting, kept_prompting
from finetune_trainer.generation.prompts import PromptTokenizer
from finetune_trainer.models.loading.tokenizer import load_tokenizer
from finetune_trainer.publishing.llama_server import llama_server
from finetune_trainer.run.answers import Answer, Answers, AnswerStore, ScoredModel
from finetune_trainer.run.deliveries import note_delivery
from finetune_trainer.run.folder import PROMPTING_FILE, RunFolder
from finetune_trainer.run.questions import Question
from finetune_trainer.run.records import RunRecord
from finetune_trainer.scoring.chat_client import Chat, ChatError
from finetune_trainer.scoring.served_answers import as_chat, ask_server

logger = logging.getLogger(__name__)

WholeModel = Callable[[], AbstractContextManager[Path]]
_SAVE_SECONDS = 20
_SPARE_TOKENS = 256  # the server's rendering of tools and its tokenizer may differ from ours
_ANY_QUESTION = Question(prompt="Hello")


class GgufFiles:
    """What it leaves on the disk goes when `resources` is closed."""

    def __init__(
        self,
        folder: RunFolder,
        record: RunRecord,
        whole_model: WholeModel,
        resources: ExitStack,
        beat: Callable[[], None],
    ) -> None:
        self._folder, self._record, self._spec, self._beat = folder, record, folder.job.spec, beat
        self._whole_model, self._resources = whole_model, resources

    def answer(self, quantization: str, model: ScoredModel, store: AnswerStore, answers: Answers) -> None:
        """Adds what `answers` lacks, and saves them as it goes."""
        questions, began = store.unanswered(answers), time.monotonic()
        saved_at = began

        def keep(new: dict[int, Answer]) -> None:
            nonlocal saved_at
            answers.answers |= new
            if time.monotonic() - saved_at > _SAVE_SECONDS:
                store.write(model, answers)
                saved_at = time.monotonic()

        system_prompt = self._spec.system_prompt_of(store.rows.suite)
        if store.rows.suite and self._prompting.takes_bare_questions and self._prompting.system_prompt:
            system_prompt = system_prompt or ""  # or the template adds that of training, which the model was not given
        self._ask(quantization, questions, system_prompt, store.max_new_tokens, keep)
        store.write(model, answers)
        logger.info(f"{model.export} gave {len(questions):,} answers in {time.monotonic() - began:.1f} s")

    def try_out(self, quantization: str) -> None:
        """For a file that no row is put to."""
        self._ask(quantization, [_ANY_QUESTION], None, 1, lambda _: None)

    def deliver(self, quantization: str, name: str) -> None:
        self._folder.remove_staging("export")
        (staging := self._folder.staging("export")).mkdir(parents=True)
        self._resources.callback(shutil.rmtree, staging, ignore_errors=True)
        shutil.copyfile(self._file(quantization), staging / GGUF_FILE)
        for each in (PROMPTING_FILE, SCHEMA_FILE):
            if (self._model / each).exists():
                shutil.copyfile(self._model / each, staging / each)
        if (modelfile := self._model / MODELFILE).exists():
            text = modelfile.read_text(encoding="utf-8").replace("FROM .\n", f"FROM ./{GGUF_FILE}\n", 1)
            (staging / MODELFILE).write_text(text, encoding="utf-8")
        card = self._model / "README.md"
        text = card_for_gguf(card.read_text(errors="replace") if card.exists() else "", quantization, self._prompting)
        (staging / card.name).write_text(text, encoding="utf-8")
        self._folder.put(staging, name, as_holder=False)
        note_delivery(self._folder, name)

    def _ask(
        self,
        quantization: str,
        questions: list[Question],
        system_prompt: str | None,
        new_tokens: int,
        keep: Callable[[dict[int, Answer]], None],
    ) -> None:
        def chat_of(question: Question) -> Chat:
            arguments = self._prompting.template_args | (question.template_args or {})
            return as_chat(question, system_prompt) | {"chat_template_kwargs": arguments}

        dataset = self._spec.with_dataset(system_prompt=system_prompt or self._prompting.system_prompt).dataset
        prompts = PromptTokenizer(load_tokenizer(self._spec, self._model), dataset)
        longest = max(len(prompts.from_question(each).ids) for each in questions) + new_tokens + _SPARE_TOKENS
        with llama_server(self._file(quantization), longest, new_tokens, self._beat) as server:
            try:
                ask_server(server, questions, chat_of, keep)
            except ChatError as error:
                message = f"{FIELD}: llama.cpp's server {error.problem}. Correct that row, or remove the export."
                raise JobError(Reason.PUBLISH_FAILED, message) from error

    def _file(self, quantization: str) -> Path:
        if not (file := self._scratch / f"{quantization}.gguf").exists():
            if quantization == UNQUANTIZED:
                logger.info("Converting the model to GGUF")
                convert(self._spec, self._model, file, self._beat)
            else:
                source = self._file(UNQUANTIZED)
                for earlier in set(self._scratch.glob("*.gguf")) - {source}:
                    earlier.unlink()
                logger.info(f"Quantizing it to {quantization}")
                quantize(source, file, quantization, self._beat)
        return file

    @cached_property
    def _model(self) -> Path:
        return self._resources.enter_context(self._whole_model())

    @cached_property
    def _prompting(self) -> Prompting:
        return kept_prompting(self._model, self._spec.dataset, self._record)

    @cached_property
    def _scratch(self) -> Path:
        (scratch := Path(self._folder.job.scratch_dir)).mkdir(parents=True, exist_ok=True)
        return Path(self._resources.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
