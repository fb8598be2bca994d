"""Scores as the cells of a table, the same in the terminal, the report and the model card."""

from collections.abc import Sequence

from finetune_api.quantities import describe_bytes
from finetune_api.status.reports import ExportResult, Score

MODELS = ("base", "prompted", "alias", "teacher", "tuned")  # in the order in which they are shown
_ANSWERS_OF = {"gguf": "llama.cpp's own answers", "fp8": "its files in transformers, with FP8's rounding"}


def score_table(scores: list[Score], exports: Sequence[ExportResult] | None = None) -> list[list[str]]:
    """The first row has the headings."""
    models = [name for name in MODELS if any(getattr(each, name) is not None for each in scores)]
    exported = {
        each.name: {score.metric: score.tuned for score in each.scores} for each in exports or () if each.scores
    }
    rows = [["Metric", *map(str.capitalize, models), "95% interval", *exported, "Rows"]]
    for each in scores:
        interval = "" if each.low is None else f"{score_text(each.low)} to {score_text(each.high)}"
        means = (score_text(getattr(each, name)) for name in models)
        of_exports = (score_text(theirs.get(each.metric)) for theirs in exported.values())
        rows.append([each.metric, *means, interval, *of_exports, f"{each.rows:,}"])
    return rows


def export_notes(exports: Sequence[ExportResult] | None) -> list[str]:
    def note(export: ExportResult) -> str:
        if not export.passed:
            return f"{export.name} did not pass the gate."
        how = (
            f"Its scores are of {_ANSWERS_OF[export.format]}" if export.scores else "No scorer has checked its answers"
        )
        return f"{export.name} takes {describe_bytes(export.bytes or 0)}. {how}."

    return [note(each) for each in exports or ()]


def score_notes(scores: list[Score]) -> list[str]:
    """What a reader of the table must know in order to compare its columns."""
    notes = []
    if any(each.prompted is not None for each in scores):
        notes.append("Prompted is the base model, shown some training rows and any class labels.")
    if any(each.is_agreement for each in scores):
        notes.append(
            "The teacher wrote expected answers, so these scores are agreement with it, and not accuracy. Add held-out "
            "rows with answers of your own."
        )
    if fewer := next((each for each in scores if each.teacher_rows is not None), None):
        notes.append(
            f"The teacher is scored only on the {fewer.teacher_rows:,} of {fewer.rows:,} rows that it answered."
        )
    if partial := next((each for each in scores if each.alias_rows is not None), None):
        notes.append(
            f"The alias is scored only on the {partial.alias_rows:,} of {partial.rows:,} rows that it has not trained "
            f"on. On those, the tuned model's {partial.metric} is {score_text(partial.tuned_on_alias_rows)}."
            if partial.alias_rows
            else "The alias has trained on all of these rows, so it has no score."
        )
    return notes


def score_text(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.3f}" if value == 0 or 0.001 <= abs(value) < 10**6 else f"{value:.2e}"
