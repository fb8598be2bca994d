"""JSON Lines, a JSON array, or objects one after another: a row at a time, so that a bad one can be named."""

import io
import json
import re
from collections.abc import Iterator

from finetune_api.base import Json
from finetune_trainer.data.errors import bad
from finetune_trainer.data.limits import MAX_DEPTH, MAX_ROW_CHARACTERS, check_depth, too_deep, too_long
from finetune_trainer.data.readers.interface import Row
from finetune_trainer.data.readers.opening import StoredFile, check_text, open_text

_CHUNK = 2**18
_BETWEEN = re.compile("[\\s,\ufeff\x1a]*")
_WRAPPER = re.compile(r'\{\s*"(data|rows|records|examples|items|train)"\s*:\s*\[(?=\s*\{)')
_DECODER = json.JSONDecoder(strict=False)


class _Scanner:
    def __init__(self, file: io.TextIOWrapper, subject: str) -> None:
        self._file, self._subject = file, subject
        self._text, self._position = "", 0
        self.line = 1

    def next_character(self) -> str:
        """Skips what lies between rows. Empty at the end."""
        while True:
            between = _BETWEEN.match(self._text, self._position)
            assert between
            self._advance(between.end())
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def take(self, pattern: re.Pattern[str] | str) -> bool:
        self.next_character()
        if match := re.compile(pattern).match(self._text, self._position):
            self._advance(match.end())
        return match is not None

    def take_row(self) -> Json:
        where = f"{self._subject} line {self.line}"
        while True:
            try:
                row, end = _DECODER.raw_decode(self._text, self._position)
                break
            except json.JSONDecodeError as error:
                # An error near the buffer's end, or in an open string, may only mean that the row goes on.
                if error.pos >= len(self._text) - 16 or error.msg.startswith("Unterminated"):
                    if len(self._text) - self._position > MAX_ROW_CHARACTERS:
                        raise too_long(where) from None
                    if self._read_more():
                        continue
                line = self.line + self._text.count("\n", self._position, error.pos)
                place = "" if line == self.line else f", on line {line}"
                raise bad(f"{where} is no JSON: {error.msg}{place}. Mend that row.") from error
            except RecursionError:
                raise too_deep(where) from None
            except ValueError as error:
                raise bad(f"{where} has too long a number. Put it in quotes.") from error
        if not isinstance(row, dict):
            raise bad(f"{where} holds {self._text[self._position : end][:40]}, which is no JSON object. Make it one.")
        if end - self._position > MAX_ROW_CHARACTERS:
            raise too_long(where)
        if self._text.count("[", self._position, end) + self._text.count("{", self._position, end) > MAX_DEPTH:
            check_depth(where, row)
        self._advance(end)
        return row

    def _advance(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        rest = self._text[self._position :]
        more = self._file.read(max(_CHUNK, len(rest)))  # doubling, so that a long row is not parsed over and over
        check_text(more, self._subject, self.line + rest.count("\n"))
        if more:
            self._text, self._position = rest + more, 0
        return bool(more)


def json_rows(path: StoredFile, subject: str) -> Iterator[Row]:
    with open_text(path, subject) as file:
        scanner = _Scanner(file, subject)
        is_wrapped = scanner.take(_WRAPPER)
        in_array, count = is_wrapped or scanner.take(r"\["), 0
        while character := scanner.next_character():
            if in_array and character == "]":
                scanner.take(r"\]")
                if is_wrapped and not scanner.take(r"\}"):
                    raise bad(
                        f"{subject} has more after its rows, on line {scanner.line}. Keep the list of rows alone."
                    )
                in_array, is_wrapped = scanner.take(r"\["), False
                continue
            count += 1
            yield f"{subject} line {scanner.line}{f' (row {count})' if in_array else ''}", scanner.take_row()
        if in_array:
            raise bad(f"{subject} ends after row {count} with no ], so it was cut short. Copy it again.")
