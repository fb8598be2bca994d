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
from finetune_trainer.scoring.gate import failures_of_training, gate_of
from finetune_trainer.scoring.intervals import interval_of_a_loss, interval_of_a_mean, loss_per_token
from finetune_trainer.scoring.scored_rows import ScoredRows
from finetune_trainer.scoring.scorers import Scorers

_MOST_CUT = 0.1  # of the tuned model's answers, before it is warned of
_OTHER_TOKENS = "Its tokenizer is another, so its loss is per other tokens. Compare a scorer's metric instead."


@dataclass(frozen=True)
class RunScores:
    scores: list[Score]
    gate: Gate | None
    rival: str | None  # the name of the alias's run
    warnings: list[JobWarning]


def alias_moved(alias: str | None, run: str) -> JobError:
    message = f"The alias {alias} now leads to {run}, which the gate has yet to compare this run with."
    return JobError(Reason.ALIAS_MOVED, message)


def evaluate(folder: RunFolder, record: RunRecord, result: Result, beat: Callable[[], None]) -> RunScores:
    evaluation, scorers = folder.job.spec.evaluation, Scorers.as_kept(folder)
    assert evaluation
    if (questions := read_questions(folder)) is None:
        raise folder.damaged(f"prepared/{QUESTIONS_FILE} is gone")
    book = AnswerStore(folder, record, questions)
    models = {"base": book.read(book.base), "tuned": book.read(book.tuned)}
    if not all(map(book.is_complete, models.values())):
        raise folder.damaged("evaluation/ lacks answers")
    rival = _answered_rival(book)
    of_the_rival = book.read(rival) if rival else Answers()
    if rival and not of_the_rival.problem:
        models["alias"] = of_the_rival

    answers = {name: [each.answers[question.rank] for question in questions] for name, each in models.items()}
    rows = scorers.score(questions, answers, folder, beat)
    metrics = scorers.metrics(questions)
    scores = [*_means(metrics, rows), *_loss(models, result, record)]
    for each in scores:
        each.scorer_digest = scorers.digests().get(each.metric)
    gated = [each.metric for each in evaluation.rules if each.metric != EVAL_LOSS]
    scores.sort(key=lambda each: gated.index(each.metric) if each.metric in gated else len(gated))
    binary_metrics = [each for each in metrics if each not in {scorer.function for scorer in evaluation.scorers}]
    scored_rows = ScoredRows(rows, answers, binary_metrics, None if evaluation.max_new_tokens else book.max_new_tokens)
    gate = _gate(book, result, scores, scored_rows, rival, of_the_rival)

    written = _lines(questions, models, rows, scorers.unjudged)
    lines = (json.dumps(blanked(each), ensure_ascii=False) + "\n" for each in written)
    folder.store.write(EVALUATION, "".join(lines).translate(_LINE_BREAKS).encode(errors="replace"))
    book.record_comparison(rival)
    warnings = list(_warnings(book, models["tuned"], rival, of_the_rival.problem))
    if unjudged := scorers.unjudged:
        message = f"The judge refused {len(unjudged):,} of {len(questions):,} rows, which are left out for every model."
        warnings.append(warning(WarningReason.ROWS_NOT_JUDGED, f"{message} {unjudged[min(unjudged)]}"))
    return RunScores(scores, gate, rival.run if rival else None, warnings)


_LINE_BREAKS = {each: f"\\u{each:04x}" for each in (0x85, 0x2028, 0x2029)}  # at which some readers split a line


def _gate(
    book: AnswerStore,
    result: Result,
    scores: list[Score],
    scored_rows: ScoredRows,
    rival: ScoredModel | None,
    theirs: Answers,
) -> Gate | None:
    spec, is_revert = book.folder.job.spec, is_reverting(book.folder)
    assert spec.evaluation
    rules = spec.evaluation.rules
    has_a_threshold = any(
        each.no_worse_than != "alias" or (each.at_least, each.at_most) != (None, None) for each in rules
    )
    is_measured = has_a_threshold or (bool(rules) and (is_revert or rival not in (None, book.tuned)))
    failures = failures_of_training(spec, result.ruin, is_measured_by_rules=is_measured)
    problem = theirs.problem or (_OTHER_TOKENS if theirs.has_other_tokens else "It scored no row.")
    for rule in rules:
        by_means = gate_of([rule], scores, has_an_alias=rival is not None, alias_problem=problem)
        failures += by_means.failures
        if by_means.passed and rule.metric != EVAL_LOSS and (why := scored_rows.why_inconclusive(rule)):
            failures.append(why)
    is_first = spec.evaluation.compares_with_alias and not (rival or is_revert)
    note = f"First run for the alias {spec.output.alias}: nothing to compare with." if is_first else None
    return Gate(passed=not failures, failures=failures, note=note) if rules or failures else None


def _answered_rival(book: AnswerStore) -> ScoredModel | None:
    """The alias may have moved since the models answered. That matters only to a rule against it."""
    spec, rival = book.folder.job.spec, book.compared_model()
    if rival is None or book.is_complete(book.read(rival)):
        return rival
    if spec.evaluation and spec.evaluation.compares_with_alias:
        raise alias_moved(spec.output.alias, rival.run)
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
    book: AnswerStore, tuned: Answers, rival: ScoredModel | None, problem: str | None
) -> Iterator[JobWarning]:
    spec, count = book.folder.job.spec, len(book.questions)
    if (cut := sum(tuned.answers[each.rank].is_cut for each in book.questions)) > _MOST_CUT * count:
        yield warning(
            WarningReason.ANSWERS_CUT,
            f"{cut:,} of the tuned model's {count:,} answers had not ended after {book.max_new_tokens:,} tokens, and "
            "were scored as they stood. If they are sensible, raise evaluation.maxNewTokens.",
        )
    if rival and problem and not (spec.evaluation and spec.evaluation.compares_with_alias):  # else its rule has failed
        yield warning(WarningReason.ALIAS_NOT_COMPARED, f"{rival.run}, the alias's run, could not answer. {problem}")
