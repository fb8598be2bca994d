"""The scores by class as the cells of a table, the same in the terminal and the report."""

from finetune_api.protocol.replies import ClassScore


def class_table(classes: list[ClassScore]) -> list[list[str]]:
    """The first row has the headings."""
    rows = [["Class", "Right", "Recall", "Precision", "F1", "Trained on", "Mistaken for"]]
    for each in classes:
        right = f"{each.right:,} of {each.rows:,}" if each.rows else "none held out"
        shares = ("" if share is None else f"{share:.0%}" for share in (each.recall, each.precision, each.f1))
        mistakes = (f"{'other text' if label is None else label} ({count})" for label, count in each.mistaken_for)
        rows.append(
            [each.label, right, *shares, "" if each.trained is None else f"{each.trained:,}", ", ".join(mistakes)]
        )
    return rows
