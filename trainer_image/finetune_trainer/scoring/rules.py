"""Checks a gate's rule against a metric. A rule also fails if the means meet it on too little evidence."""

from collections.abc import Iterator
from dataclasses import dataclass

from finetune_api.spec.evaluation import GateRule
from finetune_trainer.scoring.gate import rows_needed
from finetune_trainer.scoring.measures import Mask, Measure

_ROUNDING = 1e-9  # so that 0.9 is no worse than 0.91 by a tolerance of 0.01
NAMES = {"base": "the base model", "prompted": "the prompted model", "alias": "the alias", "teacher": "the teacher"}


@dataclass(frozen=True)
class AliasState:
    """What a rule must know of an alias that exists."""

    problem: str = "It scored no row."  # why it may lack a score
    has_trained_on_some: bool = False  # of the rows, on which it then has no score


def failures_of_rule(
    rule: GateRule, measure: Measure | None, alias: AliasState | None, default_limit: int | None = None
) -> list[str]:
    """`default_limit` is the tokens at which answers were cut, unless the job chose that limit itself."""
    if measure is None or not measure.has("tuned"):
        return [f"{rule.metric} scored no row."]
    if alias is None:  # there is nothing to compare with yet
        kept = {name: None for name in ("no_worse_than", "better_than") if getattr(rule, name) == "alias"}
        rule = rule.model_copy(update=kept)
    others = list(dict.fromkeys(rule.baselines.values()))
    is_partial = bool(alias and alias.has_trained_on_some and "alias" in others and "alias" in measure.scored)
    needed, evaluated = rows_needed(len(measure.groups)), len(measure.groups)
    if is_partial and (left := int(measure.shared_with("alias").sum())) < needed:
        return [
            *_beyond_bounds(rule, measure),
            f"{rule.metric} cannot be compared with the alias, which has trained on all but {left} of the "
            f"{evaluated:,} rows, and a rule needs {needed}. Add new rows, or move the alias with `finetune promote`.",
        ]
    if lacking := [each for each in others if not measure.has(each)]:
        problem = alias.problem if alias and lacking[0] == "alias" else "It scored no row."
        missing = f"{rule.metric} cannot be compared with {NAMES[lacking[0]]}. {problem}"[:2000]
        return [*_beyond_bounds(rule, measure), missing]
    if rule.no_worse_than == "teacher" and measure.worst_case and measure.value("teacher") <= rule.tolerance:
        return [
            f"{rule.metric} is {measure.value('teacher'):.3g} for the teacher, so any model would pass. If its answers "
            "in evaluation.jsonl have another form than the expected ones, tell it the form in its system prompt."
        ]
    is_comparable = not (is_partial and rule.no_worse_than == "alias")  # by the means of each model's own rows
    if failures := [*_beyond_bounds(rule, measure), *(_worse(rule, measure, None) if is_comparable else ())]:
        return failures
    fewest = min(int(measure.shared_with(each).sum()) for each in ("tuned", *others))
    if fewest < needed:
        return [
            f"{rule.metric} scored {fewest:,} of {evaluated:,} rows{' for both models' if others else ''}, and a "
            f"rule needs {needed}. Hold out more rows that it applies to."
        ]
    if failures := list(_on_shared_rows(rule, measure)):
        return failures
    if default_limit and (worst := measure.worst_case):
        for failure in (*_beyond_bounds(rule, worst), *_on_shared_rows(rule, worst, names_the_rows=False)):
            return [
                f"If the answers that were cut at {default_limit:,} tokens count against the tuned model, {failure} "
                "Raise evaluation.maxNewTokens."
            ]
    return []


def _beyond_bounds(rule: GateRule, measure: Measure) -> Iterator[str]:
    tuned = measure.value("tuned")
    if rule.at_least is not None and tuned < rule.at_least - _ROUNDING:
        ours, bound = _distinguishable(tuned, rule.at_least)
        yield f"{rule.metric} is {ours}, and must be at least {bound}."
    if rule.at_most is not None and tuned > rule.at_most + _ROUNDING:
        ours, bound = _distinguishable(tuned, rule.at_most)
        yield f"{rule.metric} is {ours}, and must be at most {bound}."


def _on_shared_rows(rule: GateRule, measure: Measure, *, names_the_rows: bool = True) -> Iterator[str]:
    if other := rule.no_worse_than:
        rows = measure.shared_with(other)
        opening = f"On the {rows.sum():,} rows that both models were scored on, " * names_the_rows
        yield from (opening + each for each in _worse(rule, measure, rows))
    if (other := rule.better_than) and not measure.is_clearly_better("tuned", other):
        rows = measure.shared_with(other)
        tuned, theirs = measure.value("tuned", rows), measure.value(other, rows)
        means = f"{rule.metric} is {tuned:.3g} against {NAMES[other]}'s {theirs:.3g} on {rows.sum():,} rows"
        is_ahead = measure.sign * (tuned - theirs) > _ROUNDING
        yield f"{means}, a lead that may be chance. Hold out more rows." if is_ahead else f"{means}, so no better."


def _worse(rule: GateRule, measure: Measure, rows: Mask | None) -> Iterator[str]:
    if other := rule.no_worse_than:
        tuned, theirs = measure.value("tuned", rows), measure.value(other, rows)
        if measure.sign * (theirs - tuned) > rule.tolerance + _ROUNDING:
            ours, others = _distinguishable(tuned, theirs)
            margin = f" by more than {rule.tolerance:g}" if rule.tolerance else ""
            yield f"{rule.metric} is {ours}, worse than {NAMES[other]}'s {others}{margin}."


def _distinguishable(first: float, second: float) -> tuple[str, str]:
    digits = next((each for each in range(3, 12) if f"{first:.{each}g}" != f"{second:.{each}g}"), 12)
    return f"{first:.{digits}g}", f"{second:.{digits}g}"
