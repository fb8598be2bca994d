"""Users' text on its way to a terminal, from the command, a pod's log or a job's status."""

import re

_COLOURS = re.compile(r"\x1b\[[0-9;]*[mKA]")  # what libraries' warnings and progress bars leave in a log
# What reorders the text around it, or hides in it. The joiners U+200C and U+200D stay: Persian and emoji need them.
_INVISIBLE = r"\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\ufff9-\ufffb\U000e0000-\U000e007f"
INVISIBLE = re.compile(f"[{_INVISIBLE}]")
_CONTROLS = re.compile(rf"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff{_INVISIBLE}]")


def spelled_out(text: str) -> str:
    """The text with an escape in place of each control or invisible character, except for tabs and line feeds."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """Colours are removed and other controls spelled out, so it can neither drive the terminal nor forge a line."""
    return spelled_out(_COLOURS.sub("", text)).replace("\n", r"\n")
