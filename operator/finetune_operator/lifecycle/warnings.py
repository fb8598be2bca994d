"""Keeps the pods' warnings in the status, and posts each new one as an Event."""

from finetune_api.status.warnings import JobWarning, WarningReason, one_for_each_reason
from finetune_operator.lifecycle.decision import Draft, Event


def add_warnings(draft: Draft, reported: list[JobWarning]) -> None:
    replace_warnings(draft, [*(draft.status.warnings or []), *reported])


def drop_warning(draft: Draft, reason: WarningReason) -> None:
    replace_warnings(draft, [each for each in draft.status.warnings or [] if each.reason != reason])


def replace_warnings(draft: Draft, reported: list[JobWarning]) -> None:
    known = {each.reason: each for each in draft.status.warnings or []}
    warnings = [_uncut(each, known.get(each.reason)) for each in one_for_each_reason(reported)]
    draft.events += [Event(True, each.reason, each.message) for each in warnings if each.reason not in known]
    draft.status.warnings = warnings or None


def _uncut(new: JobWarning, known: JobWarning | None) -> JobWarning:
    """A termination message may repeat only the beginning of what the agent has told in full."""
    is_cut = new.message.endswith("...")
    return known if known and is_cut and known.message.startswith(new.message.removesuffix("...")) else new
