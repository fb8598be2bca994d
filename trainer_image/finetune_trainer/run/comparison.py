"""Which models an evaluation compares, on which sets of rows, and what its last comparison was of."""

from finetune_api.identity import digest, evaluation_hash
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.exports import FP8
from finetune_trainer.run.alias_history import is_reverting, was_published
from finetune_trainer.run.aliases import alias_target
from finetune_trainer.run.answers import AnswerStore, ScoredModel
from finetune_trainer.run.deliveries import damage_to
from finetune_trainer.run.folder import R, RunFolder, StoredRun
from finetune_trainer.run.held_out import FOLDER, SAMPLE, HeldOut, kept_sets, read_sets
from finetune_trainer.run.records import Record, ResultRecord, RunRecord
from finetune_trainer.run.task import read_task

COMPARED = f"{FOLDER}/compared.json"


class Compared(Record):
    """What the last evaluation was of."""

    settings: str | None = None
    rows: str | None = None  # a digest of the sets that are not in prepared/, if there are any
    alias: ScoredModel | None = None


class Comparison:
    """A run's sets of held-out rows, with the models that answer each. Without an evaluation it has no set."""

    def __init__(self, folder: RunFolder, record: RunRecord) -> None:
        self.folder, self.task, spec = folder, read_task(folder), folder.job.spec
        self.tuned = ScoredModel(run=folder.job.run_name, created=record.created)
        self.base = self.tuned.model_copy(update={"is_base": True})
        self.stores = [AnswerStore(folder, record, each) for each in read_sets(folder)]
        is_prompted = spec.evaluation and spec.evaluation.scorers and spec.evaluation.prompted.examples
        is_prompted = is_prompted and self.task.has_examples
        self.prompted = self.base.model_copy(update={"is_prompted": True}) if is_prompted else None
        # The tuned model's losses on the training rows point to those that may be wrong.
        has_sample = self.stores and self.task.sampled_rows and spec.method_traits.has_own_loss
        self.sample = AnswerStore(folder, record, HeldOut("", SAMPLE, [], None, [])) if has_sample else None
        scores_a_teacher = spec.has_a_teacher and spec.evaluation and spec.evaluation.scorers
        self.teacher = self.tuned.model_copy(update={"is_teacher": True}) if scores_a_teacher else None
        self.fp8 = self.tuned.model_copy(update={"export": FP8}) if spec.exports(FP8) else None

    @property
    def stores_with_scorers(self) -> list[AnswerStore]:
        evaluation = self.folder.job.spec.evaluation
        return [
            each for each in self.stores if evaluation and each.questions and evaluation.scorers_of(each.rows.suite)
        ]

    def models_on_devices(self, alias: ScoredModel | None) -> dict[str, ScoredModel]:
        """The FP8 export comes last, since making it deletes the base model's download."""
        models = self.models(alias) | {FP8: self.fp8}
        is_served = self.folder.job.spec.dataset.teacher
        return {name: each for name, each in models.items() if each and not (each.is_teacher and is_served)}

    def models(self, alias: ScoredModel | None) -> dict[str, ScoredModel]:
        models = {
            "tuned": self.tuned,
            "base": self.base,
            "prompted": self.prompted,
            "alias": alias,
            "teacher": self.teacher,
        }
        return {name: each for name, each in models.items() if each}

    def stores_of(self, model: ScoredModel) -> list[AnswerStore]:
        if model.export:
            return self.stores_with_scorers
        if model.is_prompted or model.is_teacher:
            return self.stores[:1]
        return [*self.stores, self.sample] if self.sample and model == self.tuned else self.stores

    def is_complete(self, model: ScoredModel) -> bool:
        return all(store.is_complete(model) for store in self.stores_of(model))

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
        if not self.stores or is_reverting(self.folder):
            return None
        compared = last_compared(self.folder)
        if was_published(self.folder) and compared.settings == evaluation_hash(self.folder.job.spec):
            earlier = compared.alias
            if earlier is None or (not earlier.damage and self.is_complete(earlier)):
                return earlier
        return self.current_alias()

    def record(self, alias: ScoredModel | None) -> None:
        settings = evaluation_hash(self.folder.job.spec)
        self.folder.write(COMPARED, Compared(settings=settings, rows=_digest_of_sets(self.folder), alias=alias))


def last_compared(folder: RunFolder) -> Compared:
    return folder.read(COMPARED, Compared) or Compared()


def is_scored_as_it_stands(folder: RunFolder) -> bool:
    """Whether the last evaluation had the job's present settings, and the rows as they are now."""
    compared, spec = last_compared(folder), folder.job.spec
    return spec.evaluates and (compared.settings, compared.rows) == (evaluation_hash(spec), _digest_of_sets(folder))


def _digest_of_sets(folder: RunFolder) -> str | None:
    return digest({name: each.folder for name, each in sets.items()}) if (sets := kept_sets(folder)) else None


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
