"""The error for rows that cannot be used."""

import json
from typing import Any

from finetune_api.reasons import JobError, Reason


def bad(message: str) -> JobError:
    return JobError(Reason.INVALID_DATASET, message)


def shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)[:80]
