"""Splits a shell script into commands and words. Nothing is run, and the real environment is never read."""

import re
from collections.abc import Iterator

from finetune_cli.display.output import InputError
from finetune_cli.importing.settings import Unexpanded, is_secret

_SUBSTITUTION = r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`|\$\{[^}]*\}|\$\w+|\$[@*]"
_PIECE = rf"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|{_SUBSTITUTION}|[^\s'"\\;&|<>]"""
_TOKEN = re.compile(
    rf"(?P<skip>[^\S\n]+|#[^\n]*|[\d&]?[<>]+&?[ \t]*(?>{_PIECE})*)|(?P<end>[;&|\n])|(?P<word>(?>{_PIECE})+)|.",
    re.DOTALL,
)
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


class Script:
    def __init__(self, text: str) -> None:
        self._text = re.sub(r"\\[ \t]*\n", "", re.sub(r"\r\n?", "\n", text))
        self.variables: dict[str, str] = {}
        self.expanded: set[str] = set()

    def commands(self) -> Iterator[list[str]]:
        """Each without the assignments before it, which are in `variables` by the time it is given."""
        words: list[str] = []
        for token in _TOKEN.finditer(self._text + "\n"):
            if token.lastgroup is None:
                raise InputError(f"The command has a {token[0]} that is never closed. Close it.")
            if token.lastgroup == "end" and words:
                yield words
                words = []
            elif token.lastgroup == "word" and (words or token[0] not in ("export", "env", "$")):
                if not words and (assignment := ASSIGNMENT.fullmatch(token[0])):
                    self.variables[assignment[1]] = self._word(assignment[2])
                elif token[0].strip('"') not in ("$@", "$*", "${@}"):
                    words += self._words(token[0])

    def _words(self, raw: str) -> list[str]:
        option, equals, value = raw.partition("=")
        if equals and re.fullmatch(r"-{0,2}[\w.-]+", option) and isinstance(word := self._word(value), Unexpanded):
            return [f"--{option.lstrip('-')}", word]
        word = self._word(raw)
        return word.split() if re.fullmatch(_SUBSTITUTION, raw) and not isinstance(word, Unexpanded) else [word]

    def _word(self, raw: str) -> str:
        parts = []
        for piece in re.findall(_PIECE, raw, re.DOTALL):
            if piece.startswith("'"):
                parts.append(piece[1:-1])
            elif piece.startswith('"'):
                parts += map(self._piece, re.findall(rf'\\["$`\\]|{_SUBSTITUTION}|.', piece[1:-1], re.DOTALL))
            else:
                parts.append(self._piece(piece))
        return next((part for part in parts if isinstance(part, Unexpanded)), None) or "".join(parts)

    def _piece(self, piece: str) -> str:
        if len(piece) == 1 or piece.startswith("\\"):
            return piece[-1]
        reference = re.fullmatch(r"\$(\w+)|\$\{(\w+)(?::?-([^$]*))?\}", piece)
        if not reference:
            return Unexpanded("a command's output")
        name, fallback = reference[1] or reference[2], reference[3]
        if is_secret(name) or (name not in self.variables and fallback is None):
            return Unexpanded(f"${name}")
        self.expanded.add(name)
        return self.variables.get(name) or (fallback or "").strip("\"'")
