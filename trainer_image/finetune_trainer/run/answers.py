"""What each model has answered. It is kept, so that neither an eviction nor a new gate has it answered again."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from finetune_api.base import Count, Document, Json
from finetune_api.identity import digest
from finetune_api.reasons import JobError
from finetune_api.spec import JobSpec
from finetune_api.status.reports import Result
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.held_out import FOLDER, PREPARED, SAMPLE, HeldOut
from finetune_trainer.run.questions import Question
from finetune_trainer.run.records import Record, RunRecord
from finetune_trainer.runtime.redaction import blanked, with_secrets_referenced, with_secrets_restored

_ROOM_BEYOND_THE_EXPECTED = 1.5, 16


class Answer(Document):
    """What a model answered to one question."""

    text: str
    reasoning: str | None = None
    calls: list[Json] = []
    ids: list[int] = []
    is_cut: bool = False


Given = Sequence[Answer | None]  # one model's answers in the rows' order, with None for a row that it is not asked


class Answers(Record):
    """One model's answers and losses on the held-out rows, as far as it has got."""

    answers: dict[int, Answer] = {}  # by the question's rank
    losses: list[tuple[float, Count]] | None = None  # each eval row's sum, and the tokens in it
    has_other_tokens: bool = False  # so its loss on this run's tokens means nothing
    problem: str | None = None  # why it cannot answer
    trained_on: list[Count] | None = None  # the rows that another run's model has learned, and is not scored on
    unknown_runs: list[str] = []  # behind that model, whose training rows could not be read
    not_answered: list[Count] = []  # the ranks of the questions that a teacher has refused, or not answered in full
    examples: Count | None = None  # the fewest training rows that the prompted model was shown with any question

    def is_asked(self, question: Question) -> bool:
        is_trained_on = bool(self.trained_on) and question.row in self._trained_rows
        return not is_trained_on and question.rank not in self.not_answered

    def to(self, questions: list[Question]) -> Given:
        return [self.answers[each.rank] if self.is_asked(each) else None for each in questions]

    @cached_property
    def _trained_rows(self) -> set[int]:
        return set(self.trained_on or ())


class ScoredModel(Document):
    """A model that answers: a run's result, or the model that the run began with."""

    run: str
    created: str
    is_base: bool = False
    is_prompted: bool = False  # the base model, shown training rows
    is_teacher: bool = False  # dataset.teacher, which answers in prepare, or distill.teacher
    export: str | None = None  # the tuned model in that form
    damage: str | None = None  # why the alias's run cannot be loaded


def usual_token_limit(questions: list[Question]) -> int:
    """The tokens at which an answer is cut, unless the job says otherwise."""
    factor, margin = _ROOM_BEYOND_THE_EXPECTED
    return int(factor * max((each.expected_tokens for each in questions), default=0)) + margin


class AnswerStore:
    """Each scored model's answers to one set of held-out rows, kept in the run folder."""

    def __init__(self, folder: RunFolder, record: RunRecord, rows: HeldOut) -> None:
        self.folder, self.rows, self._created, spec = folder, rows, record.created, folder.job.spec
        assert spec.evaluation
        self._prompted = spec.evaluation.prompted
        self.needs_losses = bool(rows.suite) or spec.method_traits.has_own_loss
        # A suite with no scorer has only a loss, so its answers would be of no use.
        is_answered = rows.folder != SAMPLE and (not rows.suite or spec.evaluation.scorers_of(rows.suite))
        self.questions = rows.questions if is_answered else []
        usual = (0 if rows.suite else spec.sampled_tokens) or usual_token_limit(self.questions)
        self.max_new_tokens = (spec.evaluation.max_new_tokens if is_answered else None) or usual

    def read(self, model: ScoredModel) -> Answers:
        if model.damage:
            return Answers(problem=model.damage)
        with suppress(JobError):  # a damaged file is answered anew
            return _with_texts(self.folder.read(self._name(model), Answers) or Answers(), with_secrets_restored)
        return Answers()

    def write(self, model: ScoredModel, answers: Answers) -> None:
        if not model.damage:
            self.folder.write(self._name(model), _with_texts(answers, with_secrets_referenced))

    def lacks_losses(self, model: ScoredModel, answers: Answers) -> bool:
        has_none = answers.has_other_tokens or model.is_prompted or model.is_teacher or model.export
        return self.needs_losses and answers.losses is None and not has_none

    def unanswered(self, answers: Answers) -> list[Question]:
        return [each for each in self.questions if each.rank not in answers.answers and answers.is_asked(each)]

    def is_complete(self, model: ScoredModel, answers: Answers | None = None) -> bool:
        answers = answers or self.read(model)
        return bool(answers.problem) or not (self.lacks_losses(model, answers) or self.unanswered(answers))

    def _name(self, model: ScoredModel) -> str:
        """With no run's name, since a folder may be renamed."""
        is_ours = (model.run, model.created) == (self.folder.name, self._created)
        role = "prompted" if model.is_prompted else "base" if model.is_base else "tuned" if is_ours else "alias"
        role = "teacher" if model.is_teacher else role
        settings = [model.created, self.max_new_tokens, *[self.rows.folder] * (self.rows.folder != PREPARED)]
        settings += [self._prompted.to_json()] * model.is_prompted
        return f"{FOLDER}/{'sample' if self.rows.folder == SAMPLE else model.export or role}-{digest(settings)}.json"


def _with_texts(answers: Answers, change: Callable[[Any], Any]) -> Answers:
    texts = change({rank: each.model_dump(exclude={"ids"}) for rank, each in answers.answers.items()})
    changed = {rank: Answer(**texts[rank], ids=each.ids) for rank, each in answers.answers.items()}
    return answers.model_copy(update={"answers": changed})


def unanswered_samples(spec: JobSpec, result: Result) -> list[str]:
    answered = {each.prompt for each in result.samples}
    prompts = dict.fromkeys(each.prompt for each in spec.output.samples)
    return [each for each in prompts if answered.isdisjoint((each, blanked(each)))]
