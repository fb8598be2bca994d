"""What each model has answered. It is kept, so that neither an eviction nor a new gate has it answered again."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from finetune_api.base import Count, Document, Json
from finetune_api.identity import digest, evaluation_hash
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.status.reports import Result
from finetune_trainer.run.alias_history import is_reverting, was_published
from finetune_trainer.run.aliases import alias_target
from finetune_trainer.run.deliveries import damage_to
from finetune_trainer.run.folder import R, RunFolder, StoredRun
from finetune_trainer.run.questions import Question
from finetune_trainer.run.records import Record, ResultRecord, RunRecord
from finetune_trainer.runtime.redaction import blanked, with_secrets_referenced, with_secrets_restored

FOLDER = "evaluation"
COMPARED = f"{FOLDER}/compared.json"
_ROOM_BEYOND_THE_EXPECTED = 1.5, 16


class Answer(Document):
    """What a model answered to one question."""

    text: str
    reasoning: str | None = None
    calls: list[Json] = []
    ids: list[int] = []
    is_cut: bool = False


class Answers(Record):
    """One model's answers and losses on the held-out rows, as far as it has got."""

    answers: dict[int, Answer] = {}  # by the question's rank
    losses: list[tuple[float, Count]] | None = None  # each eval row's sum, and the tokens in it
    has_other_tokens: bool = False  # so its loss on this run's tokens means nothing
    problem: str | None = None  # why it cannot answer


class ScoredModel(Document):
    """A model that answers: a run's result, or the model that the run began with."""

    run: str
    created: str
    is_base: bool = False
    damage: str | None = None  # why the alias's run cannot be loaded


class Compared(Record):
    """What the last evaluation was of."""

    settings: str | None = None
    alias: ScoredModel | None = None


class AnswerStore:
    """Each scored model's answers to a run's questions, kept in the run folder."""

    def __init__(self, folder: RunFolder, record: RunRecord, questions: list[Question]) -> None:
        self.folder, self.questions, spec = folder, questions, folder.job.spec
        self.tuned = ScoredModel(run=folder.job.run_name, created=record.created)
        self.base = self.tuned.model_copy(update={"is_base": True})
        self.needs_losses = spec.evaluates and spec.method_traits.has_own_loss
        factor, margin = _ROOM_BEYOND_THE_EXPECTED
        longest = max((each.expected_tokens for each in questions), default=0)
        usual = spec.sampled_tokens or int(factor * longest) + margin
        self.max_new_tokens = (spec.evaluation and spec.evaluation.max_new_tokens) or usual

    def read(self, model: ScoredModel) -> Answers:
        if model.damage:
            return Answers(problem=model.damage)
        with suppress(JobError):  # a damaged file is answered anew
            return _with_texts(self.folder.read(self._name(model), Answers) or Answers(), with_secrets_restored)
        return Answers()

    def write(self, model: ScoredModel, answers: Answers) -> None:
        if not model.damage:
            self.folder.write(self._name(model), _with_texts(answers, with_secrets_referenced))

    def is_complete(self, answers: Answers) -> bool:
        has_losses = answers.losses is not None or answers.has_other_tokens or not self.needs_losses
        return bool(answers.problem) or (has_losses and all(each.rank in answers.answers for each in self.questions))

    def current_alias(self) -> ScoredModel | None:
        """The run that output.alias leads to, if any. If that is damaged, no rule against it holds."""
        job = self.folder.job
        if not (job.spec.output.alias and (name := alias_target(self.folder.output, job.spec.output.alias))):
            return None
        other = self.folder.sibling(name)
        damage, record = damage_to_result(other), _readable(other, "run.json", RunRecord)
        if record and not damage:
            return ScoredModel(run=name, created=record.created)
        cure = "Put it back, or move the alias with `finetune promote`."
        return ScoredModel(
            run=name, created="", damage=f"In {name}, {damage or 'run.json is gone or unreadable'}. {cure}"
        )

    def compared_model(self) -> ScoredModel | None:
        """The run to compare with. One that has been published keeps its comparison until the evaluation is edited."""
        if not self.folder.job.spec.evaluates or is_reverting(self.folder):
            return None
        compared = last_compared(self.folder)
        if was_published(self.folder) and compared.settings == evaluation_hash(self.folder.job.spec):
            earlier = compared.alias
            if earlier is None or (not earlier.damage and self.is_complete(self.read(earlier))):
                return earlier
        return self.current_alias()

    def record_comparison(self, alias: ScoredModel | None) -> None:
        self.folder.write(COMPARED, Compared(settings=evaluation_hash(self.folder.job.spec), alias=alias))

    def _name(self, model: ScoredModel) -> str:
        """With no run's name, since a folder may be renamed."""
        role = "base" if model.is_base else "tuned" if model == self.tuned else "alias"
        return f"{FOLDER}/{role}-{digest([model.created, self.max_new_tokens])}.json"


def _with_texts(answers: Answers, change: Callable[[Any], Any]) -> Answers:
    texts = change({rank: each.model_dump(exclude={"ids"}) for rank, each in answers.answers.items()})
    changed = {rank: Answer(**texts[rank], ids=each.ids) for rank, each in answers.answers.items()}
    return answers.model_copy(update={"answers": changed})


def last_compared(folder: RunFolder) -> Compared:
    return folder.read(COMPARED, Compared) or Compared()


def damage_to_result(folder: StoredRun) -> str | None:
    """The first fault that keeps a finished run from being served, such as "result.json is gone"."""
    if _readable(folder, "result.json", ResultRecord) and (result := folder.result()):
        return damage_to(folder, result.kind)
    return "result.json is gone or unreadable"


def _readable(folder: StoredRun, name: str, kind: type[R]) -> R | None:
    try:
        return folder.read(name, kind)
    except JobError as error:
        if error.reason != Reason.OUTPUT_CONFLICT:  # a store that is down says nothing of the run
            raise
        return None


def unanswered_samples(spec: JobSpec, result: Result) -> list[str]:
    answered = {each.prompt for each in result.samples}
    prompts = dict.fromkeys(each.prompt for each in spec.output.samples)
    return [each for each in prompts if answered.isdisjoint((each, blanked(each)))]
