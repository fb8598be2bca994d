"""How a run's gate stands by its training alone. `rules` adds what its scores say."""

from finetune_api.spec import JobSpec
from finetune_api.status.reports import Gate, Result, Ruin
from finetune_api.status.warnings import WarningReason
from finetune_trainer.run.gate_state import unchecked_gate

FEWEST_ROWS = 10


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
    return result.model_copy(update={"scores": None, "gate": gate, "exports": None, "image": None})


def rows_needed(evaluated: int) -> int:
    """The fewest scored rows on which a rule can hold."""
    return min(FEWEST_ROWS, evaluated)
