"""From the models' answers to the scores, the gate, evaluation.jsonl and suspects.jsonl. It needs no device."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.metrics import EVAL_LOSS, in_suite, lower_is_better
from finetune_api.status.reports import MAX_SCORES, Gate, Result, Score
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.run.alias_history import is_reverting
from finetune_trainer.run.answers import Answers, AnswerStore, ScoredModel
from finetune_trainer.run.comparison import Comparison
from finetune_trainer.run.folder import EVALUATION, RunFolder
from finetune_trainer.run.held_out import SAMPLE, read_set
from finetune_trainer.run.records import RunRecord
from finetune_trainer.run.score_details import DETAILS, SUSPECTS, ScoreDetails
from finetune_trainer.run.task import MOST_SAMPLED_ROWS
from finetune_trainer.runtime.redaction import blanked
from finetune_trainer.scoring.classes import classes_for
from finetune_trainer.scoring.details import score_details
from finetune_trainer.scoring.gate import failures_of_training
from finetune_trainer.scoring.measures import Mean, Measure
from finetune_trainer.scoring.rules import AliasState, failures_of_rule
from finetune_trainer.scoring.scorers import ScorerCode, Scorers
from finetune_trainer.scoring.set_scores import SetScores
from finetune_trainer.scoring.suspects import find_suspects

_MOST_CUT = 0.1  # of the tuned model's answers, before it is warned of
_ROWS_TO_DOUBT_A_JUDGE = 10
_OTHER_TOKENS = "Its tokenizer is another, so its loss is per other tokens. Compare a scorer's metric instead."
_LINE_BREAKS = {each: f"\\u{each:04x}" for each in (0x85, 0x2028, 0x2029)}  # at which some readers split a line


@dataclass(frozen=True)
class Scoring:
    """What scores the answers to a set and checks its rules, for the tuned model and for each export alike."""

    comparison: Comparison
    code: ScorerCode
    alias: ScoredModel | None
    problem: str | None  # why the alias's run could not answer

    def score(
        self, store: AnswerStore, beat: Callable[[], None], instead: dict[str, Answers] | None = None
    ) -> SetScores:
        """`instead` has answers that replace a model's own, or are those of a further one."""
        comparison, folder = self.comparison, self.comparison.folder
        rows, models = (
            replace(store.rows, questions=store.questions),
            comparison.models(None if self.problem else self.alias),
        )
        answers = {name: store.read(each) for name, each in models.items() if store in comparison.stores_of(each)}
        scorers = Scorers(folder.job.spec, rows.suite, self.code)
        return SetScores(rows, answers | (instead or {}), scorers, classes_for(rows, comparison.task), folder, beat)

    def failures(
        self, store: AnswerStore, scored: SetScores, measures: dict[str, Measure], *, on_answers_only: bool = False
    ) -> Iterator[str]:
        evaluation = self.comparison.folder.job.spec.evaluation
        assert evaluation
        state = AliasState(self.problem) if self.problem else None
        if theirs := scored.models.get("alias"):
            state = AliasState(
                _OTHER_TOKENS if theirs.has_other_tokens else AliasState.problem, bool(theirs.trained_on)
            )
        limit = None if evaluation.max_new_tokens else store.max_new_tokens
        for rule in evaluation.rules_of(store.rows.suite).values():
            if on_answers_only and rule.metric == EVAL_LOSS:
                continue
            rule = rule.model_copy(update={"metric": in_suite(store.rows.suite, rule.metric)})
            if self.alias == self.comparison.tuned and rule.better_than == "alias":  # it has the alias already
                rule = rule.model_copy(update={"better_than": None})
            yield from failures_of_rule(rule, measures.get(rule.metric), state, limit)


@dataclass(frozen=True)
class RunScores:
    """What an evaluation found, for publishing to act on."""

    scores: list[Score]
    gate: Gate | None
    scoring: Scoring
    warnings: list[JobWarning]

    @property
    def compared_run(self) -> str | None:
        """The name of the alias's run."""
        return self.scoring.alias.run if self.scoring.alias else None


def alias_moved(alias: str | None, run: str) -> JobError:
    message = f"The alias {alias} now leads to {run}, which the gate has yet to compare this run with."
    return JobError(Reason.ALIAS_MOVED, message)


def json_lines(lines: Iterable[Json]) -> bytes:
    text = "".join(json.dumps(blanked(each), ensure_ascii=False) + "\n" for each in lines)
    return text.translate(_LINE_BREAKS).encode(errors="replace")


def evaluate(folder: RunFolder, record: RunRecord, result: Result, beat: Callable[[], None]) -> RunScores:
    evaluation, comparison = folder.job.spec.evaluation, Comparison(folder, record)
    assert evaluation
    code = ScorerCode.as_kept(folder, evaluation)
    has_every_suite = len(comparison.stores) == len(evaluation.suite_names)
    models = comparison.models(None) | comparison.models_on_devices(None)
    if not (has_every_suite and all(map(comparison.is_complete, models.values()))):
        raise folder.damaged("evaluation/ lacks answers")
    alias = _answered_alias(comparison)
    problem = next(filter(None, (store.read(alias).problem for store in comparison.stores)), None) if alias else None
    scoring = Scoring(comparison, code, alias, problem)
    sets = [scoring.score(store, beat) for store in comparison.stores]

    measures = {metric: each for of_a_set in sets for metric, each in of_a_set.measures.items()}
    scores = [each for of_a_set in sets for each in of_a_set.scores()]
    if EVAL_LOSS not in measures and result.eval_loss is not None:
        measures[EVAL_LOSS] = _loss_of_training(result.eval_loss, result.base_eval_loss)
        loss = Score(metric=EVAL_LOSS, tuned=result.eval_loss, base=result.base_eval_loss, rows=record.facts.eval_rows)
        scores.insert(len(sets[0].measures), loss)
    gate = _gate(scoring, result, sets, measures)
    scores = in_order(scores, [each.metric for each in evaluation.rules if each.metric != EVAL_LOSS])

    folder.store.write(EVALUATION, json_lines(line for each in sets for line in each.lines()))
    details = score_details(sets, measures, scores, comparison, record)
    folder.write(DETAILS, ScoreDetails.model_validate(blanked(details.to_json())))
    _write_suspects(comparison)
    comparison.record(alias)
    return RunScores(scores, gate, scoring, list(_warnings(comparison, sets, alias, problem)))


def _answered_alias(comparison: Comparison) -> ScoredModel | None:
    """The alias may have moved since the models answered. That matters only to a rule against it."""
    spec, alias = comparison.folder.job.spec, comparison.compared_model()
    if alias is None or comparison.is_complete(alias):
        return alias
    if spec.evaluation and spec.evaluation.compares_with_alias:
        raise alias_moved(spec.output.alias, alias.run)
    return None


def _loss_of_training(tuned: float, base: float | None) -> Measure:
    """For a method whose loss only training can measure. Its mean stands as one row."""
    sums = {name: np.array([each]) for name, each in (("tuned", tuned), ("base", base)) if each is not None}
    return Mean(EVAL_LOSS, np.zeros(1, np.int64), dict.fromkeys(sums, np.ones(1, bool)), sums, np.ones(1))


def in_order(scores: list[Score], gated: list[str]) -> list[Score]:
    """The gate's first, since a status has room for only a few. Beyond a result's room, the losses stay."""
    scores = sorted(scores, key=lambda each: gated.index(each.metric) if each.metric in gated else len(gated))
    needed = sorted(scores, key=lambda each: each.metric not in gated and not lower_is_better(each.metric))
    return [each for each in scores if each in needed[:MAX_SCORES]]


def _gate(scoring: Scoring, result: Result, sets: list[SetScores], measures: dict[str, Measure]) -> Gate | None:
    comparison, alias = scoring.comparison, scoring.alias
    spec, is_revert = comparison.folder.job.spec, is_reverting(comparison.folder)
    assert spec.evaluation
    rules = spec.evaluation.rules
    has_a_threshold = any(
        set(each.baselines.values()) != {"alias"} or (each.at_least, each.at_most) != (None, None) for each in rules
    )
    is_measured = has_a_threshold or (bool(rules) and (is_revert or alias not in (None, comparison.tuned)))
    failures = failures_of_training(spec, result.ruin, is_measured_by_rules=is_measured)
    for store, scored in zip(comparison.stores, sets, strict=True):
        failures += scoring.failures(store, scored, measures)
    is_first = spec.evaluation.compares_with_alias and not (alias or is_revert)
    note = f"First run for the alias {spec.output.alias}: nothing to compare with." if is_first else None
    return Gate(passed=not failures, failures=failures, note=note) if rules or failures else None


def _write_suspects(comparison: Comparison) -> None:
    if (sample := comparison.sample) is None:
        return
    folder, store = comparison.folder, comparison.stores[0]
    held_out = read_set(folder, "", store.rows.folder, MOST_SAMPLED_ROWS)
    sides = {
        "trained": (read_set(folder, "", SAMPLE, None), sample.read(comparison.tuned)),
        "held out": (held_out, store.read(comparison.tuned)),
    }
    folder.store.write(SUSPECTS, json_lines(find_suspects(sides, comparison.task.classes)))


def _warnings(
    comparison: Comparison, sets: list[SetScores], alias: ScoredModel | None, problem: str | None
) -> Iterator[JobWarning]:
    evaluation = comparison.folder.job.spec.evaluation
    for store, scored in reversed(list(zip(comparison.stores, sets, strict=True))):  # the last of each reason is kept
        count, where = len(store.questions), f" in the suite {store.rows.suite}" * bool(store.rows.suite)
        if (
            cut := sum(scored.models["tuned"].answers[each.rank].is_cut for each in store.questions)
        ) > _MOST_CUT * count:
            yield warning(
                WarningReason.ANSWERS_CUT,
                f"{cut:,} of the tuned model's {count:,} answers{where} had not ended after {store.max_new_tokens:,} "
                "tokens, and were scored as they stood. If they are sensible, raise evaluation.maxNewTokens.",
            )
        if unjudged := scored.scorers.unjudged:
            message = (
                f"The judge refused {len(unjudged):,} of {count:,} rows{where}, which are left out for every model."
            )
            yield warning(WarningReason.ROWS_NOT_JUDGED, f"{message} {unjudged[min(unjudged)]}")
        verdicts = scored.measures.get(in_suite(store.rows.suite, "judge"))
        if verdicts and count >= _ROWS_TO_DOUBT_A_JUDGE and verdicts.value("tuned") == verdicts.value("base") == 1:
            yield warning(
                WarningReason.JUDGE_PASSED_ALL,
                f"The judge passed all answers{where}, the base model's too, so its score shows no gain. A small judge "
                "passes anything: read some in evaluation.jsonl, and take a larger one or a stricter rubric.",
            )
    if alias and problem and not (evaluation and evaluation.compares_with_alias):  # else its rule has failed
        yield warning(WarningReason.ALIAS_NOT_COMPARED, f"{alias.run}, the alias's run, could not answer. {problem}")
