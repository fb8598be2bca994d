"""Scores as the cells of a table, the same in the terminal, the report and the model card."""

from finetune_api.status.reports import Score


def score_table(scores: list[Score]) -> list[list[str]]:
    """The first row has the headings."""
    has_alias = any(each.alias is not None for each in scores)
    rows = [["Metric", "Base", *["Alias"] * has_alias, "Tuned", "95% interval", "Rows"]]
    for each in scores:
        interval = "" if each.low is None else f"{score_text(each.low)} to {score_text(each.high)}"
        means = (each.base, *[each.alias] * has_alias, each.tuned)
        rows.append([each.metric, *map(score_text, means), interval, f"{each.rows:,}"])
    return rows


def score_text(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.3f}" if value == 0 or 0.001 <= abs(value) < 10**6 else f"{value:.2e}"
