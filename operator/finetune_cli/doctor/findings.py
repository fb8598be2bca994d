"""What one check of a cluster says."""

from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"  # the job may wait or fail
    PROBLEM = "problem"  # it will
    UNKNOWN = "unknown"  # the user may not look


@dataclass(frozen=True)
class Finding:
    """One line of `finetune doctor`, with the cure if something is wrong."""

    check: str
    level: Level
    message: str
    cure: str | None = None


def not_allowed(check: str, what: str) -> Finding:
    return Finding(check, Level.UNKNOWN, f"You may not {what}.", "Have an admin run finetune doctor.")


def listed(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
