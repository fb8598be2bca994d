"""From the models' answers to the scores, the gate and evaluation.jsonl. It needs no device."""

import json
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from finetune_api.base import Json
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.metrics import EVAL_LOSS
from finetune_api.status.reports import Gate, Result, Score
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.run.alias_history import is_reverting
from finetune_trainer.run.answers import Answers, AnswerStore, ScoredModel
from finetune_trainer.run.folder import EVALUATION, RunFolder
from finetune_trainer.run.questions import QUESTIONS_FILE, Question, read_questions
from finetune_trainer.run.records import RunRecord
from finetune_trainer.runtime.redaction import blanked
from finetune_trainer.scoring.built_in import RowScores
from finetune_trainer.scoring.gate import failures_of_rule, failures_of_training
from finetune_trainer.scoring.intervals import interval_of_a_loss, interval_of_a_mean, loss_per_token
from finetune_trainer.scoring.scored_rows import ScoredRows
from finetune_trainer.scoring.scorers import Scorers

_MOST_CUT = 0.1  # of the tuned model's answers, before it is warned of
_OTHER_TOKENS = "Its tokenizer is another, so its loss is per other tokens. Compare a scorer's metric instead."
_LINE_BREAKS = {each: f"\\u{each:04x}" for each in (0x85, 0x2028, 0x2029)}  # at which some readers split a line


@dataclass(frozen=True)
class RunScores:
    """What an evaluation found, for publishing to act on."""

    scores: list[Score]
    gate: Gate | None
    compared_run: str | None  # the name of the alias's run
    warnings: list[JobWarning]


def alias_moved(alias: str | None, run: str) -> JobError:
    message = f"The alias {alias} now leads to {run}, which the gate has yet to compare this run with."
    return JobError(Reason.ALIAS_MOVED, message)


def evaluate(folder: RunFolder, record: RunRecord, result: Result, beat: Callable[[], None]) -> RunScores:
    evaluation, scorers = folder.job.spec.evaluation, Scorers.as_kept(folder)
    assert evaluation
    if (questions := read_questions(folder)) is None:
        raise folder.damaged(f"prepared/{QUESTIONS_FILE} is gone")
    store = AnswerStore(folder, record, questions)
    models = {"base": store.read(store.base), "tuned": store.read(store.tuned)}
    if not all(map(store.is_complete, models.values())):
        raise folder.damaged("evaluation/ lacks answers")
    alias = _answered_alias(store)
    of_the_alias = store.read(alias) if alias else Answers()
    if alias and not of_the_alias.problem:
        models["alias"] = of_the_alias

    answers = {name: [each.answers[question.rank] for question in questions] for name, each in models.items()}
    rows = scorers.score(questions, answers, folder, beat)
    metrics = scorers.metrics(questions)
    scores = [*_means(metrics, rows), *_loss(models, result, record)]
    for each in scores:
        each.scorer_digest = scorers.digests().get(each.metric)
    gated = [each.metric for each in evaluation.rules if each.metric != EVAL_LOSS]
    scores.sort(key=lambda each: gated.index(each.metric) if each.metric in gated else len(gated))
    binary_metrics = [each for each in metrics if each not in {scorer.function for scorer in evaluation.scorers}]
    scored_rows = ScoredRows(rows, answers, binary_metrics, None if evaluation.max_new_tokens else store.max_new_tokens)
    gate = _gate(store, result, scores, scored_rows, alias, of_the_alias)

    written = _lines(questions, models, rows, scorers.unjudged)
    lines = (json.dumps(blanked(each), ensure_ascii=False) + "\n" for each in written)
    folder.store.write(EVALUATION, "".join(lines).translate(_LINE_BREAKS).encode(errors="replace"))
    store.record_comparison(alias)
    warnings = list(_warnings(store, models["tuned"], alias, of_the_alias.problem))
    if unjudged := scorers.unjudged:
        message = f"The judge refused {len(unjudged):,} of {len(questions):,} rows, which are left out for every model."
        warnings.append(warning(WarningReason.ROWS_NOT_JUDGED, f"{message} {unjudged[min(unjudged)]}"))
    return RunScores(scores, gate, alias.run if alias else None, warnings)


def _gate(
    store: AnswerStore,
    result: Result,
    scores: list[Score],
    scored_rows: ScoredRows,
    alias: ScoredModel | None,
    theirs: Answers,
) -> Gate | None:
    spec, is_revert = store.folder.job.spec, is_reverting(store.folder)
    assert spec.evaluation
    rules = spec.evaluation.rules
    has_a_threshold = any(
        each.no_worse_than != "alias" or (each.at_least, each.at_most) != (None, None) for each in rules
    )
    is_measured = has_a_threshold or (bool(rules) and (is_revert or alias not in (None, store.tuned)))
    failures = failures_of_training(spec, result.ruin, is_measured_by_rules=is_measured)
    problem = theirs.problem or (_OTHER_TOKENS if theirs.has_other_tokens else "It scored no row.")
    by_metric = {each.metric: each for each in scores}
    for rule in rules:
        score = by_metric.get(rule.metric)
        if by_means := list(failures_of_rule(rule, score, has_an_alias=alias is not None, problem=problem)):
            failures += by_means
        elif rule.metric != EVAL_LOSS and (why := scored_rows.why_inconclusive(rule)):
            failures.append(why)
    is_first = spec.evaluation.compares_with_alias and not (alias or is_revert)
    note = f"First run for the alias {spec.output.alias}: nothing to compare with." if is_first else None
    return Gate(passed=not failures, failures=failures, note=note) if rules or failures else None


def _answered_alias(store: AnswerStore) -> ScoredModel | None:
    """The alias may have moved since the models answered. That matters only to a rule against it."""
    spec, alias = store.folder.job.spec, store.compared_model()
    if alias is None or store.is_complete(store.read(alias)):
        return alias
    if spec.evaluation and spec.evaluation.compares_with_alias:
        raise alias_moved(spec.output.alias, alias.run)
    return None


def _means(metrics: list[str], rows: dict[str, list[RowScores]]) -> Iterator[Score]:
    for metric in metrics:
        values = {name: [row[metric] for row in each if metric in row] for name, each in rows.items()}
        if tuned := values["tuned"]:
            low, high = interval_of_a_mean(tuned)
            means = {name: statistics.fmean(each) for name, each in values.items() if each}
            yield Score(metric=metric, low=low, high=high, rows=len(tuned), **means)


def _loss(models: dict[str, Answers], result: Result, record: RunRecord) -> Iterator[Score]:
    if losses := models["tuned"].losses:
        low, high = interval_of_a_loss(losses)
        means = {name: loss_per_token(each.losses) for name, each in models.items() if each.losses}
        yield Score(metric=EVAL_LOSS, low=low, high=high, rows=len(losses), **means)
    elif result.eval_loss is not None:
        yield Score(metric=EVAL_LOSS, tuned=result.eval_loss, base=result.base_eval_loss, rows=record.facts.eval_rows)


def _lines(
    questions: list[Question], models: dict[str, Answers], rows: dict[str, list[RowScores]], unjudged: dict[int, str]
) -> Iterator[Json]:
    for index, question in enumerate(questions):
        answers = {name: each.answers[question.rank] for name, each in models.items()}
        line: Json = {"prompt": question.prompt, "expected": question.expected}
        line |= {name: answers[name].text if name in answers else None for name in ("base", "tuned", "alias")}
        line["scores"] = {name: each[index] for name, each in rows.items()}
        calls = {"expected": question.expected_calls} | {name: each.calls for name, each in answers.items()}
        more = {
            "toolCalls": calls if any(calls.values()) else None,
            "reasoning": {name: each.reasoning for name, each in answers.items() if each.reasoning},
            "cut": [name for name, each in answers.items() if each.is_cut],
            "unjudged": unjudged.get(index),
        }
        yield line | {key: value for key, value in more.items() if value}


def _warnings(
    store: AnswerStore, tuned: Answers, alias: ScoredModel | None, problem: str | None
) -> Iterator[JobWarning]:
    spec, count = store.folder.job.spec, len(store.questions)
    if (cut := sum(tuned.answers[each.rank].is_cut for each in store.questions)) > _MOST_CUT * count:
        yield warning(
            WarningReason.ANSWERS_CUT,
            f"{cut:,} of the tuned model's {count:,} answers had not ended after {store.max_new_tokens:,} tokens, and "
            "were scored as they stood. If they are sensible, raise evaluation.maxNewTokens.",
        )
    if alias and problem and not (spec.evaluation and spec.evaluation.compares_with_alias):  # else its rule has failed
        yield warning(WarningReason.ALIAS_NOT_COMPARED, f"{alias.run}, the alias's run, could not answer. {problem}")
