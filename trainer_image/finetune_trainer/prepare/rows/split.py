"""Decides which rows are trained on and which are evaluated on, so that no score is of a row that was learned."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from finetune_api.reasons import did_you_mean, gist
from finetune_api.spec import JobSpec
from finetune_api.spec.dataset import Eval
from finetune_api.status.warnings import JobWarning, WarningReason, warning
from finetune_trainer.data.dropped_rows import counted_rows
from finetune_trainer.data.errors import bad, quoted_names
from finetune_trainer.overlap.copies import Groups, Rows, joined_by_column, seen_among
from finetune_trainer.overlap.fingerprints import NO_GROUP, column_in
from finetune_trainer.overlap.trained import TrainedPrompts
from finetune_trainer.prepare.rows.holding_out import choose_held_out, draws_of, rows_asked_for
from finetune_trainer.prepare.rows.tokenizing import TokenizedSource
from finetune_trainer.scoring.classes import ClassFinder, main_metrics
from finetune_trainer.scoring.gate import rows_needed

Mask = NDArray[np.bool_]  # over the rows of all sources, one source after the other
_KEEP = "set dataset.eval.overlap to keep, which makes the scores look better than the model is"


@dataclass
class Split:
    """The side of each row. A row that is on neither is left out."""

    sources: list[TokenizedSource]
    trained: Mask
    held_out: Mask
    copies: Groups | None = None  # found only if there are rows to hold out, or they are asked for
    groups: Rows | None = None  # the copies, joined by dataset.eval.groupBy
    labels: dict[str, NDArray[np.int8]] = field(default_factory=dict)
    warnings: list[JobWarning] = field(default_factory=list)

    @property
    def by_teacher(self) -> Mask:
        return np.concatenate([np.frombuffer(each.notes.by_teacher, bool) for each in self.sources])

    @property
    def answered(self) -> Mask:
        return np.concatenate([np.frombuffer(each.notes.answered, bool) for each in self.sources])

    def by_source(self, mask: Mask) -> list[tuple[TokenizedSource, Mask]]:
        ends = np.cumsum([len(each.lengths) for each in self.sources])
        return list(zip(self.sources, np.split(mask, ends[:-1]), strict=True))

    def place_of(self, mask: Mask) -> str:
        """Where the first of those rows is."""
        source, own = next((source, own) for source, own in self.by_source(mask) if own.any())
        first = next(source.notes.questions.questions(own, None), None) if source.notes.questions else None
        return f"{first.file} line {first.line}" if first else f"in {source.opened.subject}"


def split_rows(
    spec: JobSpec,
    training: list[TokenizedSource],
    evaluation: list[TokenizedSource],
    classes: ClassFinder | None,
    inherited: TrainedPrompts,
) -> Split:
    """`inherited` is what the model has trained on already. With no `training`, all other rows are held out."""
    sources, settings = training + evaluation, spec.dataset.eval
    is_training = np.repeat([each in training for each in sources], [len(each.lengths) for each in sources])
    split = Split(sources, is_training, ~is_training)
    if classes is None:
        return split
    paths = [each.notes.fingerprints for each in sources]
    split.copies, values = Groups.of(paths), column_in(paths, "group")
    split.groups, split.labels = joined_by_column(split.copies.copies, values), classes.by_row(split.copies.copies)
    if settings is None:
        return split
    if settings.group_by:
        _check_group_column(settings.group_by, training, evaluation, values)
    is_new = ~seen_among(paths, [] if settings.keeps_overlap else inherited.files)
    # With `keep`, copies may be on both sides, and only the column binds rows together.
    bound = joined_by_column(np.arange(len(values), dtype=np.int32), values) if settings.keeps_overlap else split.groups
    if evaluation:
        _leave_out_seen_rows(split, is_new, is_scored=spec.evaluation is not None or not training)
        _drop_overlap(split, bound)
    else:
        split.held_out = _held_out(spec, split, bound, values, is_new)
        split.trained = ~split.held_out
    _score_only_own_answers(split)
    if settings.keeps_overlap:
        _warn_of_overlap(split, split.copies.copies)
    return split


def _held_out(spec: JobSpec, split: Split, groups: Rows, values: NDArray[np.uint64], is_new: Mask) -> Mask:
    settings, total = spec.dataset.eval, len(groups)
    assert settings
    if (asked := rows_asked_for(settings, total)) >= total:
        raise bad(
            f"dataset.eval would hold out {asked} of the {total} rows, and leave none to train on. Lower "
            f"dataset.eval.{'rows' if settings.rows else 'fraction'}."
        )
    is_own = split.answered if spec.distill else ~split.by_teacher  # distill learns no answer, so all can be spared
    if settings.keeps_overlap and not settings.group_by and is_own.all():  # as earlier releases chose them
        return np.isin(np.arange(total), np.random.RandomState([spec.training.seed, 0, 0]).permutation(total)[:asked])
    paths = [each.notes.fingerprints for each in split.sources]
    draws = draws_of(groups, column_in(paths, "key"), column_in(paths, "size"), values, spec.training.seed)
    if is_new.sum() < rows_needed(asked):
        _refuse_or_warn_of_seen_rows(split, int(is_new.sum()), total, is_scored=spec.evaluation is not None)
        is_new = np.ones(total, bool)
    # A teacher's answers measure only agreement, so they are held out only if the user's own are too few for a rule.
    takes_own = not is_own.all() and (is_own & is_new).sum() >= rows_needed(asked)
    if takes_own:
        is_new = is_new & np.isin(groups, groups[is_own])
    labels = [split.labels[metric] for metric in main_metrics(split.labels)]
    held_out = choose_held_out(settings, groups, draws, is_new, labels)
    if not held_out.any():
        raise bad(_all_in_one_group(settings, total))
    if takes_own and (count := int((held_out & is_own).sum())) < asked / 2:
        message = (
            f"dataset.eval holds out {counted_rows(count)} in place of {asked:,}, since no more have an answer of "
            "their own, and only those show who is right. Answer more rows yourself."
        )
        split.warnings.append(warning(WarningReason.OVERLAP_REMOVED, message))
    elif not asked / 2 <= (count := int(held_out.sum())) <= asked * 2:
        largest = groups == np.bincount(groups).argmax()
        cause = (
            "Rows that are copies of each other, or have one value of groupBy, stay together. The largest such group "
            f"has {counted_rows(int(largest.sum()))}, first {split.place_of(largest)}"
        )
        cause += ". Rows that the model has trained on already are not held out" * (not is_new.all())
        cure = "Add other rows" + ', and leave a value that means none, such as "N/A", empty' * bool(settings.group_by)
        message = f"dataset.eval holds out {counted_rows(count)} in place of {asked:,}. {cause}. {cure}."
        split.warnings.append(warning(WarningReason.OVERLAP_REMOVED, message))
    return held_out


def _score_only_own_answers(split: Split) -> None:
    """If there are enough of them, so that a score is not part accuracy and part agreement."""
    own, total = split.held_out & ~split.by_teacher, int(split.held_out.sum())
    if rows_needed(total) <= (count := int(own.sum())) < total:
        message = (
            f"{total - count:,} of the {total:,} held-out rows are not scored, since the teacher wrote their answers; "
            f"first {split.place_of(split.held_out & ~own)}."
        )
        split.warnings.append(warning(WarningReason.OVERLAP_REMOVED, message))
        split.held_out = own


def _leave_out_seen_rows(split: Split, is_new: Mask, *, is_scored: bool) -> None:
    total, left = int(split.held_out.sum()), int((split.held_out & is_new).sum())
    if left < rows_needed(total) and (left == 0 or left < total / 2):
        _refuse_or_warn_of_seen_rows(split, left, total, is_scored=is_scored)
    elif left < total:
        message = (
            f"{total - left:,} of the {total:,} held-out rows are not scored, since the model has trained on them or "
            f"on near copies; first {split.place_of(split.held_out & ~is_new)}."
        )
        split.warnings.append(warning(WarningReason.OVERLAP_REMOVED, message))
        split.held_out &= is_new


def _refuse_or_warn_of_seen_rows(split: Split, left: int, total: int, *, is_scored: bool) -> None:
    """A job that only watches its eval loss may go on, as one does that takes the same prompts from sft to dpo."""
    problem = (
        f"{split.sources[-1].opened.subject}: the model has trained on {total - left:,} of the {counted_rows(total)}, "
        "or on near copies, in this run or one that it goes on from"
    )
    if is_scored:
        raise bad(f"{problem}. That leaves too few to score. Evaluate on new rows, or {_KEEP}.")
    message = f"{problem}, so the eval loss will look better than the model is. Evaluate on new rows."
    split.warnings.append(warning(WarningReason.EVAL_ROWS_IN_TRAINING, message))


def _drop_overlap(split: Split, groups: Rows) -> None:
    """Drops the training rows that are in a group with a row of a held-out source."""
    overlap, total = split.trained & np.isin(groups, groups[split.held_out]), int(split.trained.sum())
    if not (count := int(overlap.sum())):
        return
    if count == total:
        raise bad(
            f"dataset.eval: every training row is a copy of one of its rows, or in the same group, "
            f"which leaves none to train on. Name other rows in dataset.eval.uri, hold out a fraction, or {_KEEP}."
        )
    message = (
        f"Left out {count:,} of {total:,} training rows, which repeat a prompt of dataset.eval, nearly repeat one, or "
        f"are in its group; first {split.place_of(overlap)}. `dataset.eval.overlap: keep` trains on such copies."
    )
    split.warnings.append(warning(WarningReason.OVERLAP_REMOVED, message))
    split.trained = split.trained & ~overlap


def _warn_of_overlap(split: Split, copies: Rows) -> None:
    if (repeated := np.isin(copies[split.held_out], copies[split.trained])).any():
        message = (
            f"{repeated.sum():,} of the {counted_rows(len(repeated))} of dataset.eval have a prompt that is also "
            "trained on, or nearly, so the scores will look better than the model is. Remove dataset.eval.overlap."
        )
        split.warnings.append(warning(WarningReason.EVAL_ROWS_IN_TRAINING, message))


def _check_group_column(
    name: str, training: list[TokenizedSource], evaluation: list[TokenizedSource], values: NDArray[np.uint64]
) -> None:
    """One source of a mixture may lack the column, as one of general rows would."""
    for side in filter(None, (training, evaluation)):
        if not any(each.notes.has_group_column for each in side):
            columns = side[0].notes.column_names
            raise bad(
                f'dataset.eval.groupBy is "{name}", and {side[0].opened.subject} has no such column. It has '
                f"{quoted_names(columns)}.{did_you_mean(name, columns)} Name one of those, or derive it."
            )
    given = values[values != NO_GROUP]
    if training and (not len(given) or (given == given[0]).all()):
        value = max(each.notes.last_group for each in training + evaluation)
        has = f'the same value, "{gist(value, 40)}",' if len(given) else "no value"
        raise bad(
            f'dataset.eval.groupBy is "{name}", which has {has} in every row, so it cannot split them. Name a column '
            "such as a thread's or a customer's ID, or remove groupBy."
        )


def _all_in_one_group(settings: Eval, total: int) -> str:
    joined = f', or shares a value of "{settings.group_by}" with one' if settings.group_by else ""
    return (
        f"dataset.eval: each of the {counted_rows(total)} has the same prompt as the others, or a near copy{joined}, "
        f"so none can be held out. Check that dataset.columns or derive gives each row its own prompt, or {_KEEP}."
    )
