"""Reads PASS or FAIL from a judge's reply, so that an answer which the judge quotes cannot vote for itself."""

import re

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


def verdict_in(reply: str, tag: str | None = None) -> bool | None:
    """True for PASS, False for FAIL, or None if unclear.

    With a `tag`, the answer could vote, and the judge was told to put the tag before its own verdict.
    """
    if tag and (tagged := re.findall(rf"{re.escape(tag)}\W*(pass|fail)\b", reply, re.IGNORECASE)):
        return bool(tagged[-1].upper() == "PASS")
    if len(reply) <= _LONGEST_LINE and (found := re.fullmatch(_NOTHING_ELSE, reply, re.IGNORECASE)):
        return found[1].upper() == "PASS"
    lines = [each for each in re.sub(_QUOTATION, " ", reply, flags=re.MULTILINE).splitlines() if each.strip()]
    if not lines:
        return None
    opens_with_fail = bool(re.match(_OPENING_FAIL, lines[0][:_LONGEST_LINE]))
    has_failed = opens_with_fail or False in map(_vote_of, lines)
    if tag:  # a PASS without the tag may be the answer's, repeated without quotation marks
        return False if has_failed else None
    last = _vote_of(lines[-1])
    if last is None:  # the judge gave its verdict first
        return False if has_failed and True not in map(_vote_of, lines) else None
    return last and not opens_with_fail


def _vote_of(line: str) -> bool | None:
    """A line is a vote if it is the word, alone or after a label, or ends with it in capitals as a sentence."""
    found = re.fullmatch(_ALONE, line, re.IGNORECASE) if len(line) <= _LONGEST_LINE else None
    found = found or re.search(_AS_A_LAST_SENTENCE, line[-_LONGEST_LINE:])
    return found[1].upper() == "PASS" if found else None
