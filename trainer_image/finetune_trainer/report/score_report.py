"""The report's sections on the evaluation: the scores, which labels are confused, and the rows that changed."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from html import escape
from typing import Any

from finetune_api.base import Json
from finetune_api.spec.metrics import EVAL_LOSS, JSON_FIELD
from finetune_api.status.reports import Result
from finetune_api.status.score_table import score_table
from finetune_trainer.report.tables import html_table
from finetune_trainer.run.folder import EVALUATION, RunFolder
from finetune_trainer.scoring.built_in import json_in

_MOST_LABELS, _LONGEST_LABEL, _MOST_TABLES = 16, 40, 6
_MOST_ROWS, _LONGEST_TEXT = 20, 600
_OTHER = "(other)"
_NAMES = {"base": "the base model", "alias": "the alias"}

Redact = Callable[[str], str]


def scores_sections(folder: RunFolder, result: Result, redact: Redact) -> str:
    if not result.scores:
        return ""
    rows: list[Json] = []
    with suppress(ValueError):
        rows = [json.loads(line) for line in (folder.store.read(EVALUATION) or b"").splitlines()]
    headings, *cells = score_table(result.scores)
    metrics = [each.metric for each in result.scores if each.metric != EVAL_LOSS]
    tables = list(_confusion_tables(rows, metrics, redact))[:_MOST_TABLES]
    return "".join(
        [
            f'<section class="scores"><h2>Scores</h2>{_gate(result)}{html_table(headings, cells)}</section>',
            f'<section class="confusion"><h2>Confusion</h2>{"".join(tables)}</section>' if tables else "",
            *_changed_rows(rows, metrics[0] if metrics else None, redact),
        ]
    )


def _gate(result: Result) -> str:
    if (gate := result.gate) is None:
        return ""
    note = f"<p>{escape(gate.note)}</p>" if gate.note else ""
    if gate.passed:
        return f'<p class="passed"><b>The gate holds.</b></p>{note}'
    heading = "The gate has not passed." if gate.unchecked else "The gate failed."
    return f'<p class="failed"><b>{heading}</b> {escape(" ".join(gate.failures))}</p>{note}'


def _confusion_tables(rows: list[Json], metrics: list[str], redact: Redact) -> Iterator[str]:
    fields = [each for each in metrics if each.startswith(JSON_FIELD)]
    for metric in [*fields] if fields else [None]:
        labels = ((_label(row["expected"], metric), _label(row["tuned"], metric)) for row in rows)
        pairs = Counter((expected, given) for expected, given in labels if expected)
        known = sorted({expected for expected, _ in pairs})
        are_few = 1 < len(known) <= min(_MOST_LABELS, pairs.total() / 2)
        if not are_few or max(map(len, known)) > _LONGEST_LABEL:
            continue
        counts = Counter[tuple[str, str | None]]()
        for (expected, given), count in pairs.items():
            counts[expected, given if given in known else None] += count
        columns: list[str | None] = [*known, *[None] * any(given is None for _, given in counts)]
        head = "".join(f"<th>{escape(redact(each or _OTHER))}</th>" for each in columns)
        body = "".join(
            f'<tr><th scope="row">{escape(redact(expected))}</th>'
            + "".join(_cell(counts[expected, given], is_right=given == expected) for given in columns)
            + "</tr>"
            for expected in known
        )
        title = f"<b>{escape(metric or 'The answer')}</b>: expected down the side, the tuned model's across"
        yield f"<figure><figcaption>{title}</figcaption><table><tr><th></th>{head}</tr>{body}</table></figure>"


def _cell(count: int, *, is_right: bool) -> str:
    return f'<td class="{"right" if is_right else "wrong"}">{count:,}</td>' if count else "<td></td>"


def _label(text: str | None, metric: str | None) -> str | None:
    if metric is None or text is None:
        return text and text.strip()
    value, key = json_in(text), metric.removeprefix(JSON_FIELD)
    if not isinstance(value, dict) or key not in value:
        return None
    return value[key] if isinstance(value[key], str) else json.dumps(value[key], ensure_ascii=False)


def _changed_rows(rows: list[Json], metric: str | None, redact: Redact) -> Iterator[str]:
    if metric is None:
        yield _rows_section("Held-out rows", "", rows, "base", redact)
        return
    is_share = all(each.get(metric, 0) in (0, 1) for row in rows for each in row["scores"].values())
    worse, better = ("Became wrong", "Became right") if is_share else ("Became worse", "Became better")
    for other, name in _NAMES.items():
        scored = [row for row in rows if all(metric in row["scores"].get(each, {}) for each in (other, "tuned"))]
        gains = [(row["scores"]["tuned"][metric] - row["scores"][other][metric], row) for row in scored]
        gains.sort(key=lambda each: -abs(each[0]))
        note = f"By {metric}, against {name}. "
        yield _rows_section(worse, note, [row for gain, row in gains if gain < 0], other, redact)
        yield _rows_section(better, note, [row for gain, row in gains if gain > 0], other, redact)
    if is_share:
        wrong = [row for row in rows if not any(each.get(metric, 1) for each in row["scores"].values())]
        yield _rows_section("Still wrong", f"By {metric}. ", wrong, "base", redact)


def _rows_section(title: str, note: str, rows: list[Json], other: str, redact: Redact) -> str:
    if not rows:
        return ""
    keys = ("prompt", "expected", other, "tuned")
    cells = (
        [_shown(row.get("toolCalls", {}).get(key) or row[key], redact) for key in keys] for row in rows[:_MOST_ROWS]
    )
    note += f"These are the first {_MOST_ROWS}; {EVALUATION} has all." if len(rows) > _MOST_ROWS else ""
    table = html_table([key.capitalize() for key in keys], cells)
    return (
        f'<section class="answers"><h2>{title}: {len(rows):,}</h2><p class="note">{escape(note)}</p>{table}</section>'
    )


def _shown(value: Any, redact: Redact) -> str:
    if isinstance(value, list) and value and "role" in value[-1]:  # a conversation, whose last turn is answered
        parts = value[-1]["content"]
        value = parts if isinstance(parts, str) else "".join(each.get("text", "[image]") for each in parts)
    text = redact(value or "" if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False))
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]} ..."
