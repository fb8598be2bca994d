"""Decides which rows are trained on and which are evaluated on, and warns of rows that are on both sides."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from finetune_api.spec import JobSpec
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.data.dropped_rows import counted_rows
from finetune_trainer.data.errors import bad
from finetune_trainer.data.tokens.token_files import read_batches, row_digests
from finetune_trainer.prepare.rows.tokenizing import TokenizedSource

Selection = list[tuple[TokenizedSource, NDArray[np.bool_]]]  # each source, with a mask of its rows


def split_rows(
    spec: JobSpec, training: list[TokenizedSource], evaluation: list[TokenizedSource]
) -> tuple[Selection, Selection]:
    """The rows to train on, and those to evaluate on, of which there are none without dataset.eval."""
    sizes = [len(source.lengths) for source in training]
    held_out = list(zip(training, np.split(_held_out(spec, sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))
    evaluated = [(source, np.ones(len(source.lengths), bool)) for source in evaluation] or held_out
    return [(source, ~mask) for source, mask in held_out], evaluated if spec.dataset.eval else []


def overlap_warnings(trained: Selection, evaluated: Selection, max_length: int) -> Iterator[JobWarning]:
    def digests(selection: Selection) -> NDArray[np.uint64]:
        return row_digests((batch for each, mask in selection for batch in read_batches(each.path, mask)), max_length)

    if evaluated and (repeated := np.isin(digests(evaluated), digests(trained))).any():
        yield warning(
            WarningReason.EVAL_ROWS_IN_TRAINING,
            f"{repeated.sum():,} of the {counted_rows(len(repeated))} of dataset.eval are also trained on, so the eval "
            "loss will look better than the model is. Remove the repeated rows, or evaluate on others.",
        )


def _held_out(spec: JobSpec, total: int) -> NDArray[np.bool_]:
    settings, mask = spec.dataset.eval, np.zeros(total, bool)
    if settings and (settings.rows or settings.fraction):
        count = settings.rows or max(1, round((settings.fraction or 0) * total))
        if count >= total:
            raise bad(
                f"dataset.eval would hold out {count} of the {total} rows, and leave none to train on. Lower "
                f"dataset.eval.{'rows' if settings.rows else 'fraction'}."
            )
        mask[np.random.RandomState([spec.training.seed, 0, 0]).permutation(total)[:count]] = True
    return mask
