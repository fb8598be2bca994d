"""One rank's part in evaluating a finished run: each model that is compared answers in turn."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from finetune_api.reasons import JobError, Reason
from finetune_api.spec.exports import FP8
from finetune_api.status.reports import Outcome, Result, Sample
from finetune_trainer.data.images.image_file import IMAGE_FILE, ImageReader
from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.data.tokens.token_files import EVAL_FILE
from finetune_trainer.evaluation.few_shot import FewShotPrompts, choose_examples, most_prompted_tokens
from finetune_trainer.evaluation.losses import row_losses
from finetune_trainer.evaluation.models import RunModel, RunTeacher
from finetune_trainer.evaluation.placement import Placement
from finetune_trainer.evaluation.tool_turns import answer_with_tools
from finetune_trainer.generation.answering import answer_in_batches
from finetune_trainer.generation.chat import reply
from finetune_trainer.generation.generator import Generator
from finetune_trainer.generation.prompts import Prompt, PromptTokenizer
from finetune_trainer.generation.tools import Tools
from finetune_trainer.loop.context import Context, run_with_context
from finetune_trainer.loop.errors import StopRequested
from finetune_trainer.loop.kernel_history import KernelHistory
from finetune_trainer.models.loading.tokenizer import load_tokenizer
from finetune_trainer.overlap.copies import seen_among
from finetune_trainer.overlap.trained import TrainedPromptsReader
from finetune_trainer.patches.lazy_imports import importing
from finetune_trainer.run.answers import Answers, AnswerStore, ScoredModel, unanswered_samples
from finetune_trainer.run.comparison import Comparison
from finetune_trainer.run.held_out import SAMPLE, read_set
from finetune_trainer.run.progress import stored_report
from finetune_trainer.run.questions import PROMPTS_FILE, Question
from finetune_trainer.run.records import RunRecord
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.redaction import blanked
from finetune_trainer.scoring.gate import unscored

logger = logging.getLogger(__name__)

_SAVE_SECONDS = 20
_WITH_SAMPLES = ("tuned", "base")
_OF_ANOTHER_RUN = (Reason.MODEL_NOT_FOUND, Reason.INVALID_MODEL, Reason.ACCESS_DENIED, Reason.INVALID_DATASET)


def run_attempt(channel: AgentChannel) -> Outcome:
    return run_with_context(channel, _evaluate)


def _evaluate(context: Context) -> Outcome:
    result = Evaluation(context).complete()
    return Outcome(kind="Succeeded", result=unscored(context.spec, result), warnings=context.folder.result_warnings())


@dataclass
class _Work:
    """What one model has to do on one set of rows, and what it has done."""

    name: str
    model: ScoredModel
    store: AnswerStore
    answers: Answers

    @property
    def is_done(self) -> bool:
        return self.store.is_complete(self.model, self.answers)


class Evaluation:
    """The first rank reads and writes the run folder, and every rank holds the same answers."""

    def __init__(self, context: Context) -> None:
        self._context, self._group, folder = context, context.group, context.folder
        self._comparison = comparison = Comparison(folder, context.record)
        result, compared, self._report = self._group.from_leader(
            lambda: (folder.result(), comparison.compared_model(), stored_report(folder))
        )
        assert result
        self._result, self._samples = result, [Sample(prompt=each) for each in unanswered_samples(context.spec, result)]
        self._models = comparison.models_on_devices(compared if compared != comparison.tuned else None)
        tasks = [(name, each, store) for name, each in self._models.items() for store in comparison.stores_of(each)]
        answers = self._group.from_leader(lambda: [store.read(model) for _, model, store in tasks])
        self._work = [_Work(*task, each) for task, each in zip(tasks, answers, strict=True)]
        kernels = KernelHistory(folder, context.group)
        self._placement = Placement(context.plan, context.device, context.engine, context.group, kernels)
        self._saved_at = time.monotonic()

    def complete(self) -> Result:
        self._show_progress()
        for name, scored in self._models.items():
            names = (name, "prompted") if name == "base" else (name,)  # they have the same weights
            work = [each for each in self._work if each.name in names and not each.is_done]
            if name != "prompted" and (work or (self._samples and name in _WITH_SAMPLES)):
                self._context.stop_if_asked()
                try:
                    if scored.export:
                        self._evaluate_fp8(scored, work)
                    elif fetched := self._prepare(name, scored, work):
                        self._evaluate_model(name, scored, work, *fetched)
                except StopRequested:
                    self._save(work)
                    raise
                self._save(work)
        if self._samples:
            self._group.from_leader(self._save_samples)
        return self._result

    def _evaluate_fp8(self, scored: ScoredModel, work: list[_Work]) -> None:
        with importing():
            from finetune_trainer.evaluation.fp8_model import fp8_model

        context, dtype = self._context, self._context.device.dtype
        with fp8_model(context.folder, context.record, self._result, dtype, self._group, context.channel.beat) as model:
            self._evaluate_model(FP8, scored, work, model, self._processor_for(model, work))

    def _evaluate_model(
        self, name: str, scored: ScoredModel, work: list[_Work], model: RunModel, processor: ImageProcessor | None
    ) -> None:
        context = self._context
        if self._group.leads:
            logger.info(f"Evaluating the {name} model" if name != "alias" else f"Evaluating {scored.run}, the alias")
        with self._placement.load(model, processor, context.channel.beat) as generator:
            for each in work:
                self._answer_questions(each, model, generator)
            if self._samples and name in _WITH_SAMPLES:
                prompter = model.prompter()
                for sample in self._samples:
                    setattr(
                        sample, "before" if scored.is_base else "after", reply(generator, prompter, [sample.prompt])
                    )
            for each in (each for each in work if each.store.lacks_losses(each.model, each.answers)):
                each.answers.losses = row_losses(
                    generator,
                    context.folder.fetch_file(f"{each.store.rows.folder}/{EVAL_FILE}"),
                    self._images_of(each.store),
                    self._group,
                    context.plan.micro_batch_size,
                    whole_logits=context.plan.whole_logits or model.record.needs_own_logits,
                    before_batch=context.stop_if_asked,
                )

    def _prepare(
        self, name: str, scored: ScoredModel, work: list[_Work]
    ) -> tuple[RunModel, ImageProcessor | None] | None:
        """None if the model is another run's and cannot take part, which is for the gate to weigh."""
        prepared = problem = None
        for fetches_now in (self._group.leads_pod, not self._group.leads_pod):  # a pod downloads once
            try:
                prepared = self._fetch(name, scored, work) if fetches_now else prepared
            except JobError as error:
                if name != "alias" or error.reason not in _OF_ANOTHER_RUN:
                    raise
                problem = blanked(error.message)
            if problem := next(filter(None, self._group.gather(problem)), None):
                for each in work:
                    each.answers.problem = problem
                return None
        if name == "alias":
            self._leave_out_trained_rows(scored, work)
        return prepared

    def _fetch(self, name: str, scored: ScoredModel, work: list[_Work]) -> tuple[RunModel, ImageProcessor | None]:
        context, folder = self._context, self._context.folder.sibling(scored.run)
        if scored.is_teacher:
            return RunTeacher.of_run(context.folder, context.record), None
        if (record := folder.read("run.json", RunRecord)) is None:
            raise folder.damaged("run.json is gone")
        model = RunModel.fetch(folder, record, context.spec, base=scored.is_base)
        processor = self._processor_for(model, work)
        for each in work if name == "alias" else ():
            ours = load_tokenizer(context.spec, context.folder.prepared / "tokenizer")
            prompts = self._prompts_for(each.store, model, processor)
            each.answers.has_other_tokens = prompts.tokenizer.get_vocab() != ours.get_vocab()
            for question in each.store.questions:  # its template may refuse a row
                prompts.from_question(question)
        return model, processor

    def _processor_for(self, model: RunModel, work: list[_Work]) -> ImageProcessor | None:
        return ImageProcessor(model.spec, model.weights) if any(self._images_of(each.store) for each in work) else None

    def _leave_out_trained_rows(self, alias: ScoredModel, work: list[_Work]) -> None:
        context, settings = self._context, self._context.spec.dataset.eval
        work = [each for each in work if each.store.rows.groups and each.answers.trained_on is None]
        if not work or (settings and settings.keeps_overlap):
            return

        def find() -> tuple[list[list[int]], list[str]]:
            reader = TrainedPromptsReader(context.job, context.spec.model.trust_remote_code, context.channel.beat)
            trained = reader.of_run(context.folder.sibling(alias.run))
            ours = (context.folder.fetch_file(f"{each.store.rows.folder}/{PROMPTS_FILE}") for each in work)
            return [np.flatnonzero(seen_among([each], trained.files)).tolist() for each in ours], trained.unknown

        seen, unknown = self._group.from_leader(find)
        for each, rows in zip(work, seen, strict=True):
            each.answers.trained_on, each.answers.unknown_runs = rows, unknown

    def _images_of(self, store: AnswerStore) -> ImageReader | None:
        folder, name = self._context.folder, store.rows.folder
        file = f"{Path(name).parent if name == SAMPLE else name}/{IMAGE_FILE}"
        return ImageReader(folder.fetch_file(file).parent) if folder.store.info(file) else None

    def _prompts_for(self, store: AnswerStore, model: RunModel, processor: ImageProcessor | None) -> PromptTokenizer:
        dataset, images = model.spec.dataset, self._images_of(store)
        if suite := store.rows.suite:
            dataset = dataset.model_copy(update={"system_prompt": self._context.spec.system_prompt_of(suite)})
        tokenizer = load_tokenizer(model.spec, model.delivered)
        return PromptTokenizer(tokenizer, dataset, (processor, images) if processor and images else None)

    def _answer_questions(self, work: _Work, model: RunModel, generator: Generator) -> None:
        if not (questions := work.store.unanswered(work.answers)):
            return
        began, new_tokens = time.monotonic(), work.store.max_new_tokens
        prompts = self._prompts_for(work.store, model, generator.processor)
        prompt_of = self._with_examples(work, prompts, generator) if work.model.is_prompted else None
        answer = partial(
            answer_in_batches,
            prompts=prompts,
            prompt_of=prompt_of or (lambda each: prompts.from_question(each).ending(model.spec.dataset.max_length)),
            generator=generator,
            new_tokens=new_tokens,
            rows_that_fit=self._placement.rows_that_fit(model, generator, new_tokens),
            ranks=self._group,
        )
        with self._tools_for(work.store) as tools:
            for answers in answer_with_tools(questions, answer, tools, self._group) if tools else answer(questions):
                work.answers.answers |= answers
                self._show_progress()
                if any(self._group.gather(time.monotonic() - self._saved_at > _SAVE_SECONDS)):
                    self._save([work])
                self._context.stop_if_asked()
        self._save([work])
        if self._group.leads:
            to = f" to the suite {work.store.rows.suite}" * bool(work.store.rows.suite)
            logger.info(
                f"The {work.name} model gave {len(questions):,} answers{to} in {time.monotonic() - began:.1f} s"
            )

    def _tools_for(self, store: AnswerStore) -> AbstractContextManager[Tools | None]:
        context, grpo = self._context, self._context.spec.grpo
        has_tools = grpo and grpo.tools and not store.rows.suite
        return (
            Tools.of_run(grpo, context.folder.prepared, context.channel.beat) if grpo and has_tools else nullcontext()
        )

    def _with_examples(
        self, work: _Work, prompts: PromptTokenizer, generator: Generator
    ) -> Callable[[Question], Prompt]:
        spec, folder, classes = self._context.spec, self._context.folder, self._comparison.task.classes
        assert spec.evaluation
        settings = spec.evaluation.prompted
        examples = self._group.from_leader(
            lambda: choose_examples(read_set(folder, "", SAMPLE, None).questions, classes, settings.examples)
        )
        few_shot = FewShotPrompts(prompts, examples, classes, settings, spec.dataset.system_prompt)
        most = most_prompted_tokens(self._context.record, generator, work.store.max_new_tokens)

        def prompt_of(question: Question) -> Prompt:
            prompt = few_shot.of(question, most)
            work.answers.examples = few_shot.fewest_shown
            return prompt

        return prompt_of

    def _save(self, work: list[_Work]) -> None:
        self._saved_at = time.monotonic()
        self._show_progress()
        for each in work if self._group.leads else ():
            self._context.folder.check_hold()
            each.store.write(each.model, each.answers)

    def _save_samples(self) -> None:
        """In the spec's order. Those that it no longer has go, since a result holds no more than a spec does."""
        known = {each.prompt: each for each in [*self._result.samples, *self._samples]}
        prompts = dict.fromkeys(each.prompt for each in self._context.spec.output.samples)
        self._result.samples = [known.get(each) or known[blanked(each)] for each in prompts]
        self._context.folder.check_hold()
        self._context.folder.write_result(self._result)

    def _show_progress(self) -> None:
        if progress := self._report.progress:
            work = [each for each in self._work if not each.answers.problem]
            progress.total_answers = sum(sum(map(each.answers.is_asked, each.store.questions)) for each in work)
            progress.answers = progress.total_answers - sum(len(each.store.unanswered(each.answers)) for each in work)
            progress.remaining_seconds = None
        if self._group.leads_pod:
            self._context.channel.write_report(self._report)
