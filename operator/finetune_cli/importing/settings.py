"""Another tool's settings. Each read is remembered, so that whatever nobody read can be named."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from finetune_api.base import Json
from finetune_api.spec.uris import unsigned
from finetune_cli.display.output import InputError

_SECRET = re.compile(
    r"(^|_)(api_?key|access_key|secret|password|passwd|credentials?|webhook)(_|$)"
    r"|(^|_)(?<!eos_)(?<!bos_)(?<!pad_)(?<!unk_)(?<!sep_)(?<!cls_)(?<!mask_)token$",
    re.IGNORECASE,
)
_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)


class Unexpanded(str):
    """A word of a shell command that only the shell could have filled in. It holds the variable's name."""


def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name))


def is_on(value: object) -> bool:
    return bool(value) and str(value).lower() not in ("false", "no", "none", "0", "0.0")


def quoted(value: object) -> str:
    """A value for a message. A list or a mapping is only named, since it may hold a credential."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return json.dumps(unsigned(value) if isinstance(value, str) else value, ensure_ascii=False)[:100]


class Settings:
    """A getter takes a setting's names, today's first, and gives None if it is unset. On a command line every
    value is text, so each getter also reads its type from text."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        self._values = dict(values)
        self._prefix = prefix
        self._read: set[str] = set()
        self._sections: list[Settings] = []

    def path(self, *names: str) -> str:
        return self._prefix + next((name for name in names if self.has(name)), names[0])

    def has(self, name: str) -> bool:
        return self.peek(name) is not None

    def peek(self, name: str) -> Any:
        return self._values.get(name)

    def is_null(self, name: str) -> bool:
        """Whether it is there and says none, which for a limit is not the same as leaving it out."""
        if null := name in self._values and self._values[name] in (None, "None", "none"):
            self._values[name] = None
        return null

    def take(self, *names: str) -> Any:
        self._read.update(names)
        given = [name for name in names if self.has(name)]
        for name in given:
            if isinstance(self._values[name], Unexpanded):
                needs = f"{self.path(name)} needs {self._values[name]}, which only a shell can fill in"
                raise InputError(f"{needs}. Write the value in its place.")
            if self._values[name] != self._values[given[0]]:
                self.reject((name,), f"{self.path(given[0])} is the same setting and differs. Keep one")
        return self._values[given[0]] if given else None

    def text(self, *names: str) -> str | None:
        value = self.take(*names)
        if value is not None and not isinstance(value, str):
            self.reject(names, "it must be one text. Put it in quotes")
        return value or None

    def word(self, *names: str) -> str | None:
        """One of a few choices, of which YAML takes `no` for false."""
        return "no" if self.take(*names) is False else self.text(*names)

    def number(self, *names: str, default: float | None = None, minimum: float = 0) -> float | None:
        if (value := self.take(*names)) is None:
            return default
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number) or number < minimum:
            self.reject(names, f"it must be a number from {minimum} up, written like 4, 0.1 or 2e-5")
        return int(number) if number.is_integer() else number

    def integer(self, *names: str, default: int | None = None, minimum: int = 0) -> int | None:
        value = self.number(*names, default=default, minimum=minimum)
        if isinstance(value, float):
            self.reject(names, "it must be a whole number")
        return value

    def count(self, *names: str, default: int = 1) -> int:
        return self.integer(*names, minimum=1) or default

    def flag(self, *names: str) -> bool | None:
        if (value := self.take(*names)) is None:
            return None
        if str(value).lower() not in _TRUTH:
            self.reject(names, "it must be true or false")
        return _TRUTH[str(value).lower()]

    def texts(self, *names: str, separator: str | None = None) -> list[str]:
        value = self.take(*names)
        if isinstance(value, str):
            value = [each.strip() for each in value.split(separator)] if separator else [value]
        if not isinstance(value, list | None) or not all(isinstance(each, str) for each in value or []):
            self.reject(names, "it must be a list of texts. Put each in quotes")
        return [each for each in value or [] if each]

    def numbers(self, name: str) -> list[float]:
        value = self.take(name)
        items = Settings({f"[{i}]": each for i, each in enumerate(_listed(value))}, self.path(name))
        return [items.number(key, minimum=-math.inf) or 0 for key in list(items._values)]

    def mapping(self, *names: str) -> Json:
        value = self.take(*names)
        try:
            value = json.loads(value) if isinstance(value, str) else value
        except ValueError:
            value = ""
        if not isinstance(value, dict | None):  # not quoted: broken JSON may hold a credential
            raise InputError(f'{self.path(*names)} must be a mapping, such as {{"name": "value"}}.')
        return value or {}

    def section(self, *names: str) -> "Settings":
        return self.add_section(self.mapping(*names), f"{self.path(*names)}.")

    def sections(self, name: str) -> list["Settings"]:
        entries = _listed(self.take(name))
        if not all(isinstance(entry, dict) for entry in entries):
            self.reject((name,), "it must be a list of mappings, each like `- path: org/name`")
        return [self.add_section(entry, f"{self.path(name)}[{index}].") for index, entry in enumerate(entries)]

    def add_section(self, values: Mapping[str, Any], prefix: str) -> "Settings":
        """Settings from elsewhere, such as another file, which `unread` then covers too."""
        self._sections.append(Settings(values, prefix))
        return self._sections[-1]

    def skip_rest(self) -> None:
        """For a section that a note has named as a whole."""
        self._read.update(self._values)

    def unread(self) -> Iterator[tuple[str, str, Any]]:
        """The path, name and value of each setting that no getter has read."""
        for name, value in self._values.items():
            if name not in self._read and value is not None:
                yield self._prefix + name, name, value
        for section in self._sections:
            yield from section.unread()

    def reject(self, names: tuple[str, ...], but: str) -> NoReturn:
        value = next((self.peek(name) for name in names if self.has(name)), None)
        raise InputError(f"{self.path(*names)} is {quoted(value)}, but {but}.")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
