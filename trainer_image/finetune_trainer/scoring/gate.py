"""Whether a run passes its gate: by how training ended, and by its scores."""

from collections.abc import Iterator

from finetune_api.spec import JobSpec
from finetune_api.spec.evaluation import GateRule
from finetune_api.spec.metrics import lower_is_better
from finetune_api.status.reports import Gate, Result, Ruin, Score
from finetune_api.status.warnings import WarningReason
from finetune_trainer.run.gate_state import unchecked_gate

_ROUNDING = 1e-9  # so that 0.9 is no worse than 0.91 by a tolerance of 0.01


def gate_before_scoring(spec: JobSpec, ruin: Ruin | None) -> Gate | None:
    """The gate as far as training tells it. For a job with no rules, that is the whole of it."""
    has_rules = bool(spec.evaluation and spec.evaluation.rules)
    if failures := failures_of_training(spec, ruin, is_measured_by_rules=has_rules):
        return Gate(passed=False, failures=failures)
    return unchecked_gate() if has_rules else None


def failures_of_training(spec: JobSpec, ruin: Ruin | None, *, is_measured_by_rules: bool) -> list[str]:
    """A job's own rules say what "worse" is. Only `gate: []` lets a run pass that changed no weight."""
    if ruin is None or (spec.evaluation and spec.evaluation.gate == []):
        return []
    if is_measured_by_rules and ruin.reason == WarningReason.MODEL_GOT_WORSE:
        return []
    return [f"{ruin.message} `evaluation: {{gate: []}}` publishes it as it is."]


def unscored(spec: JobSpec, result: Result) -> Result:
    """A stored result as it is reported before publishing, which tells how the scores and their gate stand now."""
    gate = None if spec.evaluates else gate_before_scoring(spec, result.ruin)
    return result.model_copy(update={"scores": None, "gate": gate})


def failures_of_rule(rule: GateRule, score: Score | None, *, has_an_alias: bool, problem: str = "") -> Iterator[str]:
    """How the score of a rule's metric fails it. `problem` says why an alias that exists may lack a score."""
    if score is None:
        yield f"{rule.metric} scored no row."
        return
    if rule.at_least is not None and score.tuned < rule.at_least - _ROUNDING:
        ours, bound = _distinguishable(score.tuned, rule.at_least)
        yield f"{rule.metric} is {ours}, and must be at least {bound}."
    if rule.at_most is not None and score.tuned > rule.at_most + _ROUNDING:
        ours, bound = _distinguishable(score.tuned, rule.at_most)
        yield f"{rule.metric} is {ours}, and must be at most {bound}."
    if rule.no_worse_than == "base":
        yield from _worse_than("the base model", score.base, rule, score, "It scored no row.")
    elif rule.no_worse_than and has_an_alias:
        yield from _worse_than("the alias", score.alias, rule, score, problem)


def _worse_than(name: str, other: float | None, rule: GateRule, score: Score, problem: str) -> Iterator[str]:
    if other is None:
        yield f"{rule.metric} cannot be compared with {name}. {problem}"[:2000]
    elif (score.tuned - other) * (1 if lower_is_better(rule.metric) else -1) > rule.tolerance + _ROUNDING:
        ours, theirs = _distinguishable(score.tuned, other)
        margin = f" by more than {rule.tolerance:g}" if rule.tolerance else ""
        yield f"{rule.metric} is {ours}, worse than {name}'s {theirs}{margin}."


def _distinguishable(first: float, second: float) -> tuple[str, str]:
    digits = next((each for each in range(3, 12) if f"{first:.{each}g}" != f"{second:.{each}g}"), 12)
    return f"{first:.{digits}g}", f"{second:.{digits}g}"
