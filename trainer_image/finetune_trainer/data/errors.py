"""The error for data that cannot be used, and the parts of its message."""

import json
from collections.abc import Iterable
from itertools import islice
from typing import Any

from finetune_api.reasons import JobError, Reason


def bad(message: str) -> JobError:
    """The error that fails a job for its data."""
    return JobError(Reason.INVALID_DATASET, message)


def excerpt(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)[:80]


def quoted_names(names: Iterable[str], most: int = 12) -> str:
    return ", ".join(f'"{name[:40]}"' for name in islice(names, most)) or "no column"
