"""The spec as it is being written, with a note for whatever it does not say as the config did."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from finetune_api.base import Json


class Kind(StrEnum):
    """How grave a note is, the gravest first."""

    REFUSED = "cannot import"  # the model, the method or the rows cannot be expressed, so there is no manifest
    MISSING = "missing"  # the job trains without something that the config asks for
    DIFFERS = "differs"  # the job does the same thing, but not to the letter
    CHECK = "check"  # the user has something to confirm or to supply
    LEFT_OUT = "left out"  # it does not change what is learned


@dataclass
class Draft:
    """A spec that is being filled in, and the notes for the user."""

    folder: Path  # the config's own
    nodes: int = 1
    devices_per_node: int = 1
    spec: Json = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # the setting behind a field
    notes: dict[tuple[Kind, str], list[str]] = field(default_factory=dict)  # the settings of which each is said

    @property
    def devices(self) -> int:
        return self.nodes * self.devices_per_node

    def put(self, path: str, value: Any, origin: str | None = None) -> None:
        if value is None or value == []:
            return
        *parents, last = path.split(".")
        section = self.spec
        for parent in parents:
            section = section.setdefault(parent, {})
        section[last] = value
        if origin:
            self.origins[path] = origin

    def get(self, path: str) -> Any:
        value: Any = self.spec
        for part in path.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def note(self, kind: Kind, setting: str, text: str) -> None:
        if setting not in (settings := self.notes.setdefault((kind, text), [])):
            settings.append(setting)

    def has(self, kind: Kind) -> bool:
        return any(each == kind for each, _ in self.notes)

    def lines(self, *kinds: Kind) -> list[str]:
        """The notes of these kinds, or of all, as they are printed."""
        return [
            " ".join(f"{kind}: {', '.join(settings)}: {text}.".split())
            for kind in kinds or Kind
            for (each, text), settings in self.notes.items()
            if each == kind
        ]
