"""The error for rows that cannot be used."""

from finetune_api.reasons import JobError, Reason


def bad(message: str) -> JobError:
    return JobError(Reason.INVALID_DATASET, message)
