"""Sends a run that has saved nothing back to prepare, if a few of its rows are too long for its devices."""

from contextlib import suppress

from pydantic import ValidationError

from finetune_api.reasons import JobError, Reason
from finetune_api.status.plan import Hardware
from finetune_operator.lifecycle.decision import Draft
from finetune_operator.lifecycle.inputs import overrides_of
from finetune_operator.planning.row_limit import row_limit


def drop_rows_too_long(draft: Draft) -> None:
    """It goes by all of compute.nodes, so that a job with minNodes trains the same rows on any number."""
    status, ledger = draft.status, draft.ledger
    if not status.facts or ledger.workload or ledger.verdict or ledger.trained or status.checkpoints:
        return
    with suppress(JobError, ValidationError):  # the next start names it
        limit = row_limit(draft.spec, status.facts, overrides_of(draft), ledger.hardware or Hardware())
        if limit and limit != ledger.row_limit:  # prepare is not asked twice for the same
            ledger.row_limit, status.facts, status.plan = limit, None, None
            message = f"The devices hold rows of up to {limit:,} tokens, so prepare drops the few that are longer."
            draft.interrupt(Reason.REPLANNED, message)
