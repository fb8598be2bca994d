"""The tuning methods. Each is a package with METHOD, its rows and settings, and with TRAINER in its trainer.py.

Each is reached only through METHODS in finetune_api.catalog.traits. It may import loop and what lies below it.
"""

import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from finetune_api.base import Json
from finetune_api.catalog.traits import METHODS, MethodName
from finetune_api.protocol.job_file import JobFile
from finetune_api.spec import JobSpec
from finetune_api.status.warnings import JobWarning
from finetune_trainer.data.formats.example_reader import ExampleReader
from finetune_trainer.data.tokens.encoding import Encoder


class Method:
    """What prepare and training ask of a method before its trainer, which is slow to import, is built."""

    reader: type[ExampleReader]
    encoder: type[Encoder]
    columns: dict[str, Any] = {}  # stored beside the tokens, with their types
    can_use_own_logits = False  # whether its loss can do without TRL's way through the output layer

    def __init__(self, spec: JobSpec) -> None:
        self.spec = spec

    def trl_arguments(self) -> Json:
        """The fields of its TRL config that follow from the spec."""
        return {}

    def resolved_settings(self) -> Json:
        """Sections of the spec that run.json spells out even where the user wrote none."""
        return {}

    def with_additions(self, job: JobFile, examples: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        """Adds to each row what the method gives all of them."""
        return examples

    def keep_files(self, job: JobFile, prepared: Path) -> str | None:
        """Copies the user's code into the run, checks that it loads, and returns its fingerprint."""
        return None

    def try_settings(self, tokenizer: Any, added_ids: list[int], scratch: Path) -> None:
        """Tries on a CPU the settings that TRL checks only in its trainer or its loss."""

    def check_rows(self, prepared: Path) -> list[JobWarning]:
        """Refuses training rows that it cannot learn from. It runs none of the user's code, and asks no server."""
        return []

    def try_rows(self, encoder: Any, prepared: Path, tokenizer: Any) -> list[str] | None:
        """Tries the user's code on the prepared rows, and returns the columns that it may take."""
        return None

    def trainer_class(self) -> Any:
        """Imported late, because TRL is slow to load."""
        return importlib.import_module(f"{type(self).__module__}.trainer").TRAINER


def method_class(name: MethodName) -> type[Method]:
    method: type[Method] = importlib.import_module(f"{__name__}.{METHODS[name].module}").METHOD
    return method


def method_of(spec: JobSpec) -> Method:
    return method_class(spec.method)(spec)
