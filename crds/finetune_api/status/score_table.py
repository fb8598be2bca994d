"""Scores as the cells of a table, the same in the terminal, the report and the model card."""

from finetune_api.status.reports import Score

MODELS = ("base", "prompted", "alias", "tuned")  # in the order in which they are shown


def score_table(scores: list[Score]) -> list[list[str]]:
    """The first row has the headings."""
    models = [name for name in MODELS if any(getattr(each, name) is not None for each in scores)]
    rows = [["Metric", *map(str.capitalize, models), "95% interval", "Rows"]]
    for each in scores:
        interval = "" if each.low is None else f"{score_text(each.low)} to {score_text(each.high)}"
        means = (score_text(getattr(each, name)) for name in models)
        rows.append([each.metric, *means, interval, f"{each.rows:,}"])
    return rows


def score_notes(scores: list[Score]) -> list[str]:
    """What a reader of the table must know in order to compare its columns."""
    notes = []
    if any(each.prompted is not None for each in scores):
        notes.append("Prompted is the base model, shown some training rows and any class labels.")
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
