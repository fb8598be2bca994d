"""One rank's part in evaluating a finished run: the base, the tuned model and the alias's run answer in turn."""

import logging
import time

from finetune_api.reasons import JobError, Reason
from finetune_api.status.reports import Outcome, Result, Sample
from finetune_trainer.data.images.image_file import IMAGE_FILE, ImageReader
from finetune_trainer.data.images.processing import ImageProcessor
from finetune_trainer.evaluation.losses import row_losses
from finetune_trainer.evaluation.models import RunModel
from finetune_trainer.evaluation.placement import Placement
from finetune_trainer.generation.answers import AnswerParser
from finetune_trainer.generation.batches import rounds_of
from finetune_trainer.generation.chat import reply
from finetune_trainer.generation.generator import Generator
from finetune_trainer.generation.prompts import Prompt, PromptTokenizer
from finetune_trainer.loop.context import Context, run_with_context
from finetune_trainer.loop.errors import StopRequested
from finetune_trainer.loop.kernel_history import KernelHistory
from finetune_trainer.models.loading.tokenizer import load_tokenizer
from finetune_trainer.run.answers import Answer, AnswerStore, ScoredModel, unanswered_samples
from finetune_trainer.run.progress import stored_report
from finetune_trainer.run.questions import read_questions
from finetune_trainer.run.records import RunRecord
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.redaction import blanked
from finetune_trainer.scoring.gate import unscored

logger = logging.getLogger(__name__)

_Fetched = tuple[RunModel, PromptTokenizer, ImageProcessor | None]
_SAVE_SECONDS = 20
_OF_ANOTHER_RUN = (Reason.MODEL_NOT_FOUND, Reason.INVALID_MODEL, Reason.ACCESS_DENIED, Reason.INVALID_DATASET)


def run_attempt(channel: AgentChannel) -> Outcome:
    return run_with_context(channel, _evaluate)


def _evaluate(context: Context) -> Outcome:
    result = Evaluation(context).complete()
    return Outcome(kind="Succeeded", result=unscored(context.spec, result), warnings=context.folder.result_warnings())


class Evaluation:
    """The first rank reads and writes the run folder, and every rank holds the same answers."""

    def __init__(self, context: Context) -> None:
        self._context, self._group, folder = context, context.group, context.folder
        questions = self._group.from_leader(lambda: read_questions(folder)) if context.spec.evaluates else None
        self._store = store = AnswerStore(folder, context.record, questions or [])
        result, compared, self._report = self._group.from_leader(
            lambda: (folder.result(), store.compared_model(), stored_report(folder))
        )
        assert result
        self._result, self._samples = result, [Sample(prompt=each) for each in unanswered_samples(context.spec, result)]
        self._models = {"tuned": store.tuned, "base": store.base} | (
            {"alias": compared} if compared and compared != store.tuned else {}
        )
        self._answers = self._group.from_leader(lambda: {name: store.read(each) for name, each in self._models.items()})
        kernels = KernelHistory(folder, context.group)
        self._placement = Placement(context.plan, context.device, context.engine, context.group, kernels)
        self._saved_at = time.monotonic()

    def complete(self) -> Result:
        self._show_progress()
        for name, scored in self._models.items():
            has_samples = self._samples and name != "alias"
            if has_samples or not self._store.is_complete(self._answers[name]):
                self._context.stop_if_asked()
                try:
                    self._evaluate_model(name, scored)
                except StopRequested:
                    self._save(name)
                    raise
                self._save(name)
        if self._samples:
            self._group.from_leader(self._save_samples)
        return self._result

    def _evaluate_model(self, name: str, scored: ScoredModel) -> None:
        context, answers = self._context, self._answers[name]
        if not (prepared := self._prepare(name, scored)):
            return
        model, prompts, processor = prepared
        if self._group.leads:
            logger.info(f"Evaluating the {name} model" if name != "alias" else f"Evaluating {scored.run}, the alias")
        began, known = time.monotonic(), len(answers.answers)
        with self._placement.load(model, processor, context.channel.beat) as generator:
            self._answer_questions(name, model, prompts, generator)
            if self._group.leads and (count := len(answers.answers) - known):
                logger.info(f"The {name} model gave {count:,} answers in {time.monotonic() - began:.1f} s")
            if self._samples and name != "alias":
                self._answer_samples("before" if scored.is_base else "after", model, generator)
            if self._store.needs_losses and answers.losses is None and not answers.has_other_tokens:
                answers.losses = row_losses(
                    generator,
                    context.folder.prepared,
                    self._group,
                    context.plan.micro_batch_size,
                    whole_logits=context.plan.whole_logits or model.record.needs_own_logits,
                    before_batch=context.stop_if_asked,
                )

    def _prepare(self, name: str, scored: ScoredModel) -> _Fetched | None:
        """None if the model is another run's and cannot take part, which is for the gate to weigh."""
        prepared = problem = None
        for fetches_now in (self._group.leads_pod, not self._group.leads_pod):  # a pod downloads once
            try:
                prepared = self._fetch(name, scored) if fetches_now else prepared
            except JobError as error:
                if name != "alias" or error.reason not in _OF_ANOTHER_RUN:
                    raise
                problem = blanked(error.message)
            if problem := next(filter(None, self._group.gather(problem)), None):
                self._answers[name].problem = problem
                return None
        return prepared

    def _fetch(self, name: str, scored: ScoredModel) -> _Fetched:
        context, folder = self._context, self._context.folder.sibling(scored.run)
        if (record := folder.read("run.json", RunRecord)) is None:
            raise folder.damaged("run.json is gone")
        model = RunModel.fetch(folder, record, context.spec, base=scored.is_base)
        has_images = context.spec.evaluates and (context.folder.prepared / IMAGE_FILE).exists()
        processor = ImageProcessor(model.spec, model.weights) if has_images else None
        images = (processor, ImageReader(context.folder.prepared)) if processor else None
        prompts = PromptTokenizer(load_tokenizer(model.spec, model.delivered), model.spec.dataset, images)
        if name == "alias":
            ours = load_tokenizer(context.spec, context.folder.prepared / "tokenizer")
            self._answers[name].has_other_tokens = prompts.tokenizer.get_vocab() != ours.get_vocab()
            for question in self._store.questions:  # its template may refuse a row
                prompts.from_question(question)
        return model, prompts, processor

    def _answer_questions(self, name: str, model: RunModel, prompts: PromptTokenizer, generator: Generator) -> None:
        answers, group, new_tokens = self._answers[name].answers, self._group, self._store.max_new_tokens
        questions = {each.rank: each for each in self._store.questions if each.rank not in answers}
        if not questions:
            return

        def prompt_of(key: int) -> Prompt:
            prompt = prompts.from_question(questions[key])
            self._context.channel.beat()
            longest = model.spec.dataset.max_length or len(prompt.ids)
            return prompt if prompt.images else Prompt(generator.truncate(prompt.ids[-longest:], new_tokens))

        lengths = {key: len(prompt_of(key).ids) for key in questions}
        parser = AnswerParser(prompts, generator.stop_ids)
        may_pad = all(group.gather(generator.ignores_padding()))

        def kind_of(key: int) -> tuple[bool, int, int]:
            room = generator.room_after(lengths[key], new_tokens)
            return bool(questions[key].images), room, 0 if may_pad else lengths[key]

        rows_that_fit = self._placement.rows_that_fit(model, generator, new_tokens)
        for batches in rounds_of(lengths, kind_of, rows_that_fit, group.size):
            is_idle, ours = group.rank >= len(batches), dict[int, Answer]()
            if generator.is_sharded or not is_idle:
                keys = batches[0][:1] if is_idle else batches[group.rank]
                batch = list(map(prompt_of, keys))
                for key, prompt, ids in zip(keys, batch, generator.greedy(batch, new_tokens), strict=True):
                    ours[key] = parser.parse(questions[key], prompt.ids, ids)
            for theirs in reversed(group.gather(ours)):
                answers |= theirs
            self._show_progress()
            if any(group.gather(time.monotonic() - self._saved_at > _SAVE_SECONDS)):
                self._save(name)
            self._context.stop_if_asked()

    def _answer_samples(self, field: str, model: RunModel, generator: Generator) -> None:
        prompter = model.prompter()
        for sample in self._samples:
            setattr(sample, field, reply(generator, prompter, [sample.prompt]))

    def _save(self, name: str) -> None:
        self._saved_at = time.monotonic()
        self._show_progress()
        if self._group.leads and self._context.spec.evaluates:
            self._context.folder.check_hold()
            self._store.write(self._models[name], self._answers[name])

    def _save_samples(self) -> None:
        """In the spec's order. Those that it no longer has go, since a result holds no more than a spec does."""
        known = {each.prompt: each for each in [*self._result.samples, *self._samples]}
        prompts = dict.fromkeys(each.prompt for each in self._context.spec.output.samples)
        self._result.samples = [known.get(each) or known[blanked(each)] for each in prompts]
        self._context.folder.check_hold()
        self._context.folder.write_result(self._result)

    def _show_progress(self) -> None:
        if progress := self._report.progress:
            asked = [each for each in self._answers.values() if not each.problem]
            progress.answers = sum(
                question.rank in each.answers for each in asked for question in self._store.questions
            )
            progress.total_answers, progress.remaining_seconds = len(asked) * len(self._store.questions), None
        if self._group.leads_pod:
            self._context.channel.write_report(self._report)
