"""Writes a model's way of prompting as a Go template, which is what Ollama renders.

A Jinja template cannot be translated in general. So it is given made-up conversations, and the text between their
messages is noted. Where that does not foretell a longer conversation, the Go template refuses that kind of request.
"""

from collections.abc import Callable
from dataclasses import dataclass

Render = Callable[[str | None, list[str]], str | None]  # from a system prompt and turns, as Prompter

_SYSTEM, _TURNS = "zqsystem", ["zqone", "zqtwo", "zqthree", "zqfour", "zqfive"]
_TRIMS: dict[str, Callable[[str], str]] = {"": str, "trim": str.strip, "ltrim": str.lstrip, "rtrim": str.rstrip}
# Ollama gives templates no function for this. 32, 9, 10 and 13 are the space, the tab and the ends of a line.
_STARTS_BLANK = "and . (eq (index . 0) 32 9 10 13)"
_ENDS_BLANK = "and . (eq (index . (len (slice . 1))) 32 9 10 13)"
_DEFINITIONS = {
    "trim": f'if {_STARTS_BLANK} }}}}{{{{ template "trim" (slice . 1) }}}}{{{{ else }}}}{{{{ template "rtrim" .',
    "ltrim": f'if {_STARTS_BLANK} }}}}{{{{ template "ltrim" (slice . 1) }}}}{{{{ else }}}}{{{{ .',
    "rtrim": f'if {_ENDS_BLANK} }}}}{{{{ template "rtrim" (slice . 0 (len (slice . 1))) }}}}{{{{ else }}}}{{{{ .',
}
# Calling a template that does not exist is the only way to raise an error, and Ollama passes its name on.
_REFUSAL = '{{ template "Ollama cannot render these messages as this model was tuned. Send a raw prompt." . }}'


@dataclass(frozen=True)
class _EarlierTurn:
    """What surrounds an earlier answer."""

    before_answer: str
    after_answer: str
    answer_trim: str
    question_trim: str


@dataclass(frozen=True)
class _PromptParts:
    """A prompt is `opening`, the system prompt, `before_question`, the turns, and `closing`."""

    opening: str
    system_trim: str | None  # None without a system prompt
    before_question: str
    question_trim: str
    closing: str
    history: _EarlierTurn | None


def go_template(render: Render, system: str | None, *, is_chat: bool, holds_system: bool) -> str | None:
    """None unless it can ask one question as the model was tuned to be asked.

    With `holds_system` the template itself supplies `system` to a request that has none.
    """
    with_system, without = _prompt_parts(render, system or "a", is_chat), _prompt_parts(render, None, is_chat)
    if (with_system if system else without) is None:
        return None
    default = f"or .System {_quoted(system)}" if system and holds_system else ".System"
    lines = [
        f"{{{{- $system := {default} }}}}{{{{ $asked := false }}}}",
        "{{- if $system }}",
        *_lines(with_system, is_chat),
        "{{- else }}",
        *_lines(without, is_chat),
        "{{- end }}",
    ]
    if 'trim" ' in "".join(lines):
        lines += [
            f'{{{{- define "{name}" }}}}{{{{ {body} }}}}{{{{ end }}}}{{{{ end }}}}'
            for name, body in _DEFINITIONS.items()
        ]
    return "\n".join(lines)


def _quoted(text: str) -> str:
    """A Go string, in characters that Ollama's parser keeps: it drops whatever is not printable."""
    short = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}
    return '"' + "".join(short.get(each, each if each.isprintable() else f"\\U{ord(each):08x}") for each in text) + '"'


def _prompt_parts(render: Render, system: str | None, is_chat: bool) -> _PromptParts | None:
    marker, question = system and _SYSTEM, _TURNS[0]
    single = render(marker, [question])
    if single is None or single.count(question) != 1:
        return None
    head, _, closing = single.partition(question)
    opening, has_system, before_question = head.partition(_SYSTEM)
    system_trim = _trim_of(single, _SYSTEM, lambda text: render(text, [question])) if has_system else None
    question_trim = _trim_of(single, question, lambda text: render(marker, [text]))
    if question_trim is None or _SYSTEM in before_question + closing or (has_system and system_trim is None):
        return None
    # Some templates read the system prompt, for a switch such as /no_think.
    if system and render(system, [question]) != single.replace(_SYSTEM, _TRIMS[system_trim or ""](system)):
        return None
    history = _earlier_turn(lambda turns: render(marker, turns), head, closing) if is_chat else None
    return _PromptParts(opening, system_trim, before_question, question_trim, closing, history)


def _earlier_turn(render: Callable[[list[str]], str | None], head: str, closing: str) -> _EarlierTurn | None:
    one, two, three, four, five = _TURNS
    short = render([one, two, three]) or ""
    before, _, rest = short.partition(one)[2].partition(two)
    after = rest.partition(three)[0]
    exchange = f"{head}{one}{before}{two}{after}{three}"
    if short != exchange + closing or render(_TURNS) != f"{exchange}{before}{four}{after}{five}{closing}":
        return None
    answer_trim = _trim_of(short, two, lambda text: render([one, text, three]))
    question_trim = _trim_of(short, three, lambda text: render([one, two, text]))
    if answer_trim is None or question_trim is None or _SYSTEM in before + after:
        return None
    return _EarlierTurn(before, after, answer_trim, question_trim)


def _trim_of(text: str, marker: str, render: Callable[[str], str | None]) -> str | None:
    """What becomes of white space around a message. None if the message is changed in any other way."""
    padded = f" \n{marker} \"<&>' {{a}}\n\nB\n "
    rendered = render(padded)
    return next((name for name, trim in _TRIMS.items() if rendered == text.replace(marker, trim(padded))), None)


def _lines(layout: _PromptParts | None, is_chat: bool) -> list[str]:
    if layout is None:
        return [_REFUSAL.replace("{{", "{{-")]
    system = "" if layout.system_trim is None else _value("$system", layout.system_trim)
    question, closing = _value(".Content", layout.question_trim), _text(layout.closing)
    lines = [
        f'{{{{- "" }}}}{_text(layout.opening)}{system}{_text(layout.before_question)}'.replace('"" }}{{ ', "", 1),
        "{{- range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}",
    ]
    if not is_chat:  # it was tuned on one question at a time
        return [*lines, f"{{{{- if $last }}}}{question}{closing}{{{{ end }}}}", "{{- end }}"]

    history = layout.history
    if history and history.question_trim != layout.question_trim:
        later = _value(".Content", history.question_trim)
        question = f"{{{{ if $asked }}}}{later}{{{{ else }}}}{question}{{{{ end }}}}"
    lines += [f'{{{{- if eq .Role "user" }}}}{question}{{{{ $asked = true }}}}{{{{ if $last }}}}{closing}{{{{ end }}}}']
    if history:
        answer = f"{_text(history.before_answer)}{_value('.Content', history.answer_trim)}{_text(history.after_answer)}"
        begun = f"{closing}{{{{ .Content }}}}"  # the model goes on with it
        lines += [
            '{{- else if and $asked (eq .Role "assistant") }}'
            f"{{{{ if $last }}}}{begun}{{{{ else }}}}{answer}{{{{ end }}}}"
        ]
    return [*lines, f'{{{{- else if or $i (ne .Role "system") }}}}{_REFUSAL}', "{{- end }}{{ end }}"]


def _text(text: str) -> str:
    return f"{{{{ {_quoted(text)} }}}}" if text else ""


def _value(name: str, trim: str) -> str:
    return f'{{{{ template "{trim}" {name} }}}}' if trim else f"{{{{ {name} }}}}"
