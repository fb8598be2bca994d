"""Warnings about class labels that would make the scores look worse than the model is."""

from collections import defaultdict
from collections.abc import Iterator

from finetune_api.spec.metrics import JSON_FIELD
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.data.errors import quoted_names
from finetune_trainer.run.task import Classes
from finetune_trainer.scoring.classes import main_metrics, usual_spellings

_MOST_NAMED = 3


def label_warnings(classes: Classes) -> Iterator[JobWarning]:
    for metric in main_metrics(classes):
        of = f' of "{metric.removeprefix(JSON_FIELD)}"' if metric.startswith(JSON_FIELD) else ""
        spellings = defaultdict[str, list[str]](list)
        for label, usual in usual_spellings(classes[metric]).items():
            spellings[usual].append(label)
        if several := [quoted_names(each) for each in spellings.values() if len(each) > 1]:
            yield warning(
                WarningReason.LABEL_SPELLINGS,
                f"Some labels{of} differ only in case or in spaces, so each spelling is learned and scored as a class "
                f"of its own: {'; '.join(several[:_MOST_NAMED])}. If they mean the same, write them one way, or add "
                "`| trim | lower` to their column in dataset.derive.",
            )
        elif untrained := [each.label for each in classes[metric] if each.held_out and not each.trained]:
            yield warning(
                WarningReason.LABELS_NOT_TRAINED,
                f"Some held-out rows have a label{of} that no training row has, so the model cannot get them right: "
                f"{quoted_names(untrained, _MOST_NAMED)}. Add training rows with it, and check that "
                "dataset.eval.groupBy does not name the labels' own column.",
            )
