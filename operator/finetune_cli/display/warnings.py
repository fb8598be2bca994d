"""A job's warnings, in words that are safe for a terminal."""

import sys
from collections.abc import Iterable

from finetune_api.status.warnings import JobWarning
from finetune_cli.display.text import sentence


def describe_warning(warning: JobWarning) -> str:
    return sentence(f"Warning {warning.reason}: {warning.message}")


def print_warnings(warnings: Iterable[JobWarning]) -> None:
    sys.stdout.flush()  # so that they come last where both streams go to one place
    for warning in warnings:
        print(describe_warning(warning), file=sys.stderr)
