"""Reads PASS or FAIL from a judge's reply, so that an answer which the judge quotes cannot vote for itself."""

import re
from itertools import pairwise

_ALONE = r"\W*(?:[\w ]{1,24}\W*:\W*)?(pass|fail)\W*"
_NOTHING_ELSE = r"\W*(?:verdict\W*)?(pass|fail)\W*"
_AS_A_LAST_SENTENCE = r"[.!:]\W+(PASS|FAIL)\W*$"
_OPENING_FAIL = r"\W*(?i:verdict\W*)?FAIL\b(?! or )"
_LONGEST_LINE = 400  # of its end, which is all that can hold a verdict
# A fenced block, a block quote, and quotation marks around more than one word.
_QUOTATION = r'```(?s:.*?)(?:```|\Z)|^[ \t]*>.*$|(?<![^\s(:])["\u201c][^"\u201c\u201d\s]*\s[^"\u201c\u201d]*["\u201d]'


def could_vote(answer: str) -> bool:
    """Whether a quotation of it might be taken for a verdict."""
    return bool(re.search(r"\b(PASS|FAIL)\b", answer)) or any(
        _vote_of(each) is not None for each in answer.splitlines()
    )


def verdict_in(reply: str, answer: str = "", tag: str | None = None) -> bool | None:
    """True for PASS, False for FAIL, or None if unclear. The judge was told to put `tag` before its verdict."""
    if tag and (tagged := re.findall(rf"{re.escape(tag)}\W*(pass|fail)\b", reply, re.IGNORECASE)):
        return bool(tagged[-1].upper() == "PASS")
    if len(reply) <= _LONGEST_LINE and (found := re.fullmatch(_NOTHING_ELSE, reply, re.IGNORECASE)):
        return found[1].upper() == "PASS"
    is_suspect = could_vote(answer)
    own = re.sub(_QUOTATION, " ", _without_the_answer(reply, answer) if is_suspect else reply, flags=re.MULTILINE)
    lines = [each for each in own.splitlines() if each.strip()]
    if not lines:
        return None
    opens_with_fail = bool(re.match(_OPENING_FAIL, lines[0][:_LONGEST_LINE]))
    has_failed = opens_with_fail or False in map(_vote_of, lines)
    last = _vote_of(lines[-1])
    if last is None:  # the judge gave its verdict first
        return False if has_failed and True not in map(_vote_of, lines) else None
    if last and (
        opens_with_fail or (is_suspect and has_failed)
    ):  # the last word may be the answer's, quoted without marks
        return False
    if last and is_suspect and len(lines) > 1 and lines[-2].rstrip().endswith(":"):
        return None
    return last


def _vote_of(line: str) -> bool | None:
    """A line is a vote if it is the word, alone or after a label, or ends with it in capitals as a sentence."""
    found = re.fullmatch(_ALONE, line, re.IGNORECASE) if len(line) <= _LONGEST_LINE else None
    found = found or re.search(_AS_A_LAST_SENTENCE, line[-_LONGEST_LINE:])
    return found[1].upper() == "PASS" if found else None


def _without_the_answer(reply: str, answer: str) -> str:
    """Less each repeat of a verdict of the answer together with the word before it, however it is punctuated."""
    words = re.findall(r"\w+", answer)
    pairs = {pair for pair in pairwise(words) if pair[1].upper() == "PASS"}
    for before, word in pairs:
        reply = re.sub(rf"\b{re.escape(before)}(?:\W|\\n){{1,8}}{word}\b", before, reply)
    return reply
