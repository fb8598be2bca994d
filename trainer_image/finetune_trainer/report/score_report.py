"""The report's sections on the evaluation: the scores, which labels are confused, and the rows that changed."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from finetune_api.base import Json
from finetune_api.spec.metrics import EVAL_LOSS, JSON_FIELD
from finetune_api.status.reports import Score
from finetune_api.status.score_table import score_table
from finetune_trainer.run.folder import EVALUATION, RunFolder
from finetune_trainer.scoring.built_in import json_in

_MOST_LABELS, _LONGEST_LABEL, _MOST_TABLES = 16, 40, 6
_MOST_ROWS, _LONGEST_TEXT = 20, 600
_NAMES = {"base": "the base model", "alias": "the alias"}

Redact = Callable[[str], str]


@dataclass(frozen=True)
class Confusion:
    """How often each expected label was answered with each other. None stands for all answers that are no label."""

    metric: str | None
    columns: list[str | None]
    counts: Counter[tuple[str, str | None]]


@dataclass(frozen=True)
class Examples:
    """The first few of `count` held-out rows, as text."""

    title: str
    note: str
    count: int
    keys: list[str]
    rows: list[list[str]]


def score_sections(folder: RunFolder, scores: list[Score], redact: Redact) -> Json:
    """What the template scores.html.jinja shows."""
    rows: list[Json] = []
    with suppress(ValueError):
        rows = [json.loads(line) for line in (folder.store.read(EVALUATION) or b"").splitlines()]
    metrics = [each.metric for each in scores if each.metric != EVAL_LOSS]
    return {
        "table": score_table(scores),
        "confusions": list(_confusions(rows, metrics))[:_MOST_TABLES],
        "examples": list(_changed_rows(rows, metrics[0] if metrics else None, redact)),
    }


def _confusions(rows: list[Json], metrics: list[str]) -> Iterator[Confusion]:
    fields = [each for each in metrics if each.startswith(JSON_FIELD)]
    for metric in [*fields] if fields else [None]:
        labels = ((_label(row["expected"], metric), _label(row["tuned"], metric)) for row in rows)
        pairs = [(expected, given) for expected, given in labels if expected]
        known = sorted({expected for expected, _ in pairs})
        if 1 < len(known) <= min(_MOST_LABELS, len(pairs) / 2) and max(map(len, known)) <= _LONGEST_LABEL:
            counts = Counter((expected, given if given in known else None) for expected, given in pairs)
            yield Confusion(metric, [*known, *[None] * any(given is None for _, given in counts)], counts)


def _label(text: str | None, metric: str | None) -> str | None:
    if metric is None or text is None:
        return text and text.strip()
    value, key = json_in(text), metric.removeprefix(JSON_FIELD)
    if not isinstance(value, dict) or key not in value:
        return None
    return value[key] if isinstance(value[key], str) else json.dumps(value[key], ensure_ascii=False)


def _changed_rows(rows: list[Json], metric: str | None, redact: Redact) -> Iterator[Examples]:
    if metric is None:
        yield _examples("Held-out rows", "", rows, "base", redact)
        return
    is_share = all(each.get(metric, 0) in (0, 1) for row in rows for each in row["scores"].values())
    worse, better = ("Became wrong", "Became right") if is_share else ("Became worse", "Became better")
    for other, name in _NAMES.items():
        scored = [row for row in rows if all(metric in row["scores"].get(each, {}) for each in (other, "tuned"))]
        gains = [(row["scores"]["tuned"][metric] - row["scores"][other][metric], row) for row in scored]
        gains.sort(key=lambda each: -abs(each[0]))
        note = f"By {metric}, against {name}. "
        yield _examples(worse, note, [row for gain, row in gains if gain < 0], other, redact)
        yield _examples(better, note, [row for gain, row in gains if gain > 0], other, redact)
    if is_share:
        wrong = [row for row in rows if not any(each.get(metric, 1) for each in row["scores"].values())]
        yield _examples("Still wrong", f"By {metric}. ", wrong, "base", redact)


def _examples(title: str, note: str, rows: list[Json], other: str, redact: Redact) -> Examples:
    keys, first = ["prompt", "expected", other, "tuned"], rows[:_MOST_ROWS]
    cells = [[_shown(row.get("toolCalls", {}).get(key) or row[key], redact) for key in keys] for row in first]
    note += f"These are the first {_MOST_ROWS}; {EVALUATION} has all." if len(rows) > _MOST_ROWS else ""
    return Examples(title, note, len(rows), keys, cells)


def _shown(value: Any, redact: Redact) -> str:
    if isinstance(value, list) and value and "role" in value[-1]:  # a conversation, whose last turn is answered
        parts = value[-1]["content"]
        value = parts if isinstance(parts, str) else "".join(each.get("text", "[image]") for each in parts)
    text = redact(value or "" if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False))
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]} ..."
