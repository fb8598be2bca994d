"""The number that a text gives as its answer.

math-verify reads LaTeX, and says whether two values are equal. It is given only the answer's own part of the text,
with plain digits and signs, since it passes over numbers such as -$5, (42) and 1e3 and knows no 1.234,50.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

from finetune_api.spec.evaluation import Evaluation
from finetune_api.status.warnings import JobWarning, WarningReason, warning

_SPELLINGS = {
    **dict.fromkeys(("\N{MINUS SIGN}", "\N{EN DASH}", "\N{FULLWIDTH HYPHEN-MINUS}", "\N{NON-BREAKING HYPHEN}"), "-"),
    **dict.fromkeys(("\N{NO-BREAK SPACE}", "\N{NARROW NO-BREAK SPACE}", "\N{THIN SPACE}", r"\,"), " "),
    **dict.fromkeys(("{,}", "\N{ARABIC THOUSANDS SEPARATOR}"), ","),
    **dict.fromkeys(("\N{ARABIC DECIMAL SEPARATOR}", "\N{FULLWIDTH FULL STOP}"), "."),
    **dict.fromkeys((r"\!", r"\$", r"\%", "%", "\N{EURO SIGN}", "\N{POUND SIGN}"), ""),
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{FRACTION SLASH}": "/",
}
_SUPERSCRIPTS = re.compile("⁻?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_NEXT_QUESTION = re.compile(r"\n\s*(?:Q|Question|Problem):")  # where a model runs on past its answer
_AFTER_HASHES = re.compile(r"#### *(?!\d+[.)] +\S)([-+$(\\]*\.?\d.*|\\.*)")  # GSM8K's mark, but no numbered heading
_BOXED = re.compile(r"\\boxed\s*\{")
_MATH = re.compile(
    r"\$\$?([^$]+)\$|\\\((.{1,400}?)\\\)|\\\[(.{1,400}?)\\\]|(-?\d{0,9}\\(?:[dt]?frac|sqrt)(?:\{[^{}]*\})+)", re.DOTALL
)
_FORMULA = re.compile(r"\\(?:[dt]?frac|sqrt|pi|times|cdot)|\d\^")
_UNITS_POWER = re.compile(r"(?<=[^\W\d]|\})\^\{?-?\d\}?|(?:(?<=\d)|(?<=\d ))[kcdm]?m[23]\b")
# A hyphen after a letter or a digit is no sign, as in 10-12.
_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])-)?(?:(?<![\d.,])(?P<whole>\d+) (?=\d{1,2}/\d))?"
    r"(?P<digits>\d{4}-\d\d-\d\d|[1-9]\d{0,2}(?:[ ']\d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,:/]\d+)*|(?<![\w.])\.\d+)"
    r"(?:(?:[eE]| ?[x*\N{MULTIPLICATION SIGN}] ?10\^\{?)(?P<tens>[-+]?\d{1,3})\b|\^\{?(?P<power>-?\d{1,2})\b)?"
)
_ENGLISH = re.compile(r"(?:\d*|[1-9]\d{0,2}(?:(?:,\d\d)*(?:,\d{3})+|(?:[ ']\d{3})+))(?:\.\d+)?")
_CONTINENTAL = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d+)?")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_SCALE = re.compile(r"\s*(?:thousand|[mb]illion|trillion|[kKMB]|bn)\b")
_LONGEST_NUMBER = 400  # characters. A model may repeat digits or braces until its tokens run out
_WORDS_AROUND_A_RESULT = 3


@dataclass(frozen=True)
class Number:
    """An answer's value, with what prepare needs to tell whether it could mean another."""

    value: Any  # a Fraction; a SymPy object for a formula; or the text of a time, a date or a list
    digits: str = ""  # as they are written
    ambiguity: str | None = None  # what else it may be

    @property
    def has_a_decimal_comma(self) -> bool:
        return "," in self.digits and isinstance(self.value, Fraction) and not _ENGLISH.fullmatch(self.digits)


@lru_cache(maxsize=4096)
def number_in(text: str) -> Number | None:
    """What the first #### or else the last \\boxed{} marks, or else the last number or formula."""
    text = _plainly_spelled(text)
    if (run_on := _NEXT_QUESTION.search(text)) and (marked := _marked_number(text[: run_on.start()])):
        return marked
    return _marked_number(text) or _last_number(text)


def are_the_same(expected: Number, given: Number) -> bool:
    values = expected.value, given.value
    if all(isinstance(each, Fraction) for each in values) or any(isinstance(each, str) for each in values):
        return type(expected.value) is type(given.value) and bool(expected.value == given.value)
    from math_verify import verify
    from sympy import Rational  # type: ignore[import-untyped]

    gold, answer = (Rational(each) if isinstance(each, Fraction) else each for each in values)
    return bool(verify(gold, answer, float_rounding=12))


def number_warnings(evaluation: Evaluation | None, expected: list[str]) -> list[JobWarning]:
    is_scored = evaluation and any(each.type == "number" for each in evaluation.scorers)
    if not (is_scored and (ambiguities := list(ambiguities_in(expected)))):
        return []
    message = (
        f"The scorer number may misread {len(ambiguities):,} of the expected answers. If it does, write each as one "
        f"number with a decimal point, or score them with a function. {'; '.join(ambiguities[:20])}."
    )
    return [warning(WarningReason.UNCLEAR_NUMBERS, message)]


def ambiguities_in(expected: list[str]) -> Iterator[str]:
    """A phrase for each expected answer that may mean something other than the number that is read from it."""
    numbers = {text: found for text in expected if (found := number_in(text))}
    have_decimal_commas = any(each.has_a_decimal_comma for each in numbers.values())
    for text, number in numbers.items():
        is_unclear = have_decimal_commas and _EITHER.fullmatch(number.digits)
        if ambiguity := number.ambiguity or (is_unclear and "other rows have a decimal comma"):
            yield f'"{" ".join(text.split()[-6:])}" is read as {float(number.value):.12g}, but {ambiguity}'


def _plainly_spelled(text: str) -> str:
    for spelling, plain in _SPELLINGS.items():
        text = text.replace(spelling, plain)
    if text.isascii():
        return text
    text = _SUPERSCRIPTS.sub(lambda found: "^{" + unicodedata.normalize("NFKC", found[0]) + "}", text)
    return "".join(map(_plain_character, text))


def _plain_character(character: str) -> str:
    if character.isdecimal():
        return str(int(character))
    if unicodedata.decomposition(character).startswith("<fraction>"):
        return " " + unicodedata.normalize("NFKC", character).replace("\N{FRACTION SLASH}", "/")
    return _SPELLINGS.get(character, character)


def _marked_number(text: str) -> Number | None:
    if hashes := _AFTER_HASHES.search(text):
        # What follows the number on its line may be a remark with numbers of its own.
        return _last_number(re.split(r"(?<=\S) +\(|[.,;] ", hashes[1])[0])
    if not (boxes := list(_BOXED.finditer(text))):
        return None
    inner = _until_its_brace(text[boxes[-1].end() :][:_LONGEST_NUMBER])
    is_plain = len(_NUMBER.findall(_without_units_powers(inner))) == 1 and not re.search(r"[+=<>]|\d[a-z]\b", inner)
    return (None if is_plain and not _FORMULA.search(inner) else _formula(inner)) or _last_plain_number(inner)


def _until_its_brace(text: str) -> str:
    depth = 1
    for position, character in enumerate(text):
        depth += (character == "{") - (character == "}")
        if not depth:
            return text[:position]
    return text


def _last_number(text: str) -> Number | None:
    for found in list(_MATH.finditer(text))[-1:]:
        latex = next(filter(None, found.groups()))
        is_last = not re.search(r"\d", _without_units_powers(text[found.end() :]))
        if is_last and _FORMULA.search(latex) and (formula := _formula(latex.rpartition("=")[2])):
            return formula
    is_bare_formula = text.lstrip("- 0123456789").startswith("\\") and _FORMULA.search(text)
    return (_formula(text) if is_bare_formula else None) or _last_plain_number(text)


def _formula(latex: str) -> Number | None:
    from math_verify import LatexExtractionConfig, parse

    if len(latex) > _LONGEST_NUMBER:
        return None
    parsed = parse(f"\\boxed{{{latex}}}", [LatexExtractionConfig(boxed_match_priority=0)], fallback_mode="no_fallback")
    return Number(parsed[0]) if parsed else None


def _without_units_powers(text: str) -> str:
    return _UNITS_POWER.sub("", text)


def _last_plain_number(text: str) -> Number | None:
    text = _without_units_powers(text.replace("$", ""))
    if not (numbers := list(_NUMBER.finditer(text))):
        return None
    last, digits = numbers[-1], numbers[-1]["digits"]
    if len(last[0]) > _LONGEST_NUMBER or (value := _value_of(digits)) is None:
        return Number(last[0], digits)
    if last["power"] and value:
        value **= int(last["power"])
    value = (value + int(last["whole"] or 0)) * Fraction(10) ** int(last["tens"] or 0)
    return Number(-value if last["sign"] else value, digits, _ambiguity(text, numbers) if value < 1e300 else None)


def _value_of(digits: str) -> Fraction | None:
    """None for what is no single number. 1,234 and 1.234 are read as in English."""
    if digits.count("/") == 1:
        above, below = map(_value_of, digits.split("/"))
        return above / below if above is not None and below else None
    if _ENGLISH.fullmatch(digits):
        return Fraction(re.sub("[, ']", "", digits))
    if _CONTINENTAL.fullmatch(digits):
        return Fraction(re.sub("[. ']", "", digits).replace(",", "."))
    return None


def _ambiguity(text: str, numbers: list[re.Match[str]]) -> str | None:
    last = numbers[-1]
    words = re.findall(r"[^\W\d]+", text)
    if not words and re.fullmatch(r"\d{1,3},\d{1,2}", last["digits"]):
        return "may be two numbers"
    if len(numbers) > 1 and "=" not in text and len(words) <= _WORDS_AROUND_A_RESULT:
        return "has several numbers"
    return "has a word for its scale" if _SCALE.match(text, last.end()) else None
