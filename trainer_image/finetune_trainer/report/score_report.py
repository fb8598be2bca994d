"""The report's sections on the evaluation: the verdict, the weak classes, what is still wrong, and the suspects."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from finetune_api.base import Json
from finetune_api.protocol.class_table import class_table
from finetune_api.protocol.replies import ClassScore
from finetune_api.reasons import JobError
from finetune_api.spec.metrics import JSON_FIELD, lower_is_better, underlying
from finetune_api.status.reports import Result
from finetune_api.status.score_table import export_notes, score_notes, score_table
from finetune_trainer.report.verdict import bars, verdict
from finetune_trainer.run.folder import EVALUATION, RunFolder
from finetune_trainer.run.questions import last_turn_of
from finetune_trainer.run.score_details import DETAILS, SUSPECTS, ScoreDetails
from finetune_trainer.scoring.built_in import json_in

_MOST_TABLES, _MOST_ROWS, _MOST_IMPROVED_ROWS, _LONGEST_TEXT = 6, 12, 3, 300
_NAMES = {"base": "the base model", "alias": "the alias"}

Redact = Callable[[str], str]


@dataclass(frozen=True)
class Table:
    """The first few of `count` rows, as text."""

    title: str
    note: str
    headings: list[str]
    rows: list[list[str]]
    count: int | None = None


def score_sections(folder: RunFolder, result: Result, redact: Redact) -> Json:
    """What the template scores.html.jinja shows."""
    scores, details = result.scores or [], ScoreDetails()
    with suppress(JobError):  # a damaged file costs the page only some of its parts
        details = folder.read(DETAILS, ScoreDetails) or details
    rows = [each for each in _lines(folder, EVALUATION) if "suite" not in each]
    of_rows = {name for row in rows for name in row["scores"]["tuned"]}
    candidates = [underlying(details.headline or ""), *(each.metric for each in scores)]
    metric = next((each for each in candidates if each in of_rows), None)
    return {
        "verdict": verdict(result, details),
        "details": details,
        "is_lower_better": lower_is_better(details.headline or ""),
        "bars": bars(details),
        "classes": [_classes(*each, redact) for each in details.classes.items()][:_MOST_TABLES],
        "rows": [_still_wrong(rows, metric, redact), _suspects(_lines(folder, SUSPECTS), redact)],
        "table": score_table(scores, result.exports),
        "notes": [*score_notes(scores), *export_notes(result.exports), *map(redact, details.notes)],
        "changed": list(_changed_rows(rows, metric, redact)) if metric else [],
    }


def _lines(folder: RunFolder, name: str) -> list[Json]:
    with suppress(ValueError):
        return [json.loads(line) for line in (folder.store.read(name) or b"").splitlines()]
    return []


def _classes(metric: str, classes: list[ClassScore], redact: Redact) -> Table:
    title = f'Classes of "{metric.removeprefix(JSON_FIELD)}"' if metric.startswith(JSON_FIELD) else f"Classes: {metric}"
    note = (
        "The weakest come first. Recall is the share of a class's rows that the tuned model gets right, precision the "
        "share of its answers with that label that are right, and F1 joins the two."
    )
    headings, *rows = class_table(classes)
    return Table(redact(title), note, headings, [list(map(redact, row)) for row in rows])


def _still_wrong(rows: list[Json], metric: str | None, redact: Redact) -> Table:
    if metric is None:
        return _answers("Held-out rows", "", rows, ["base", "tuned"], _MOST_ROWS, redact)
    scored = [row for row in rows if metric in row["scores"]["tuned"]]
    if _is_a_share(rows, metric):
        wrong = [row for row in scored if not row["scores"]["tuned"][metric]]
        wrong = [row | {key: _field_of(row[key], metric) for key in ("expected", "tuned")} for row in wrong]
        return _answers("Still wrong", f"By {metric}. ", wrong, ["tuned"], _MOST_ROWS, redact)
    lowest = sorted(scored, key=lambda row: row["scores"]["tuned"][metric])[:_MOST_ROWS]
    return _answers("Lowest scores", f"By {metric}. ", lowest, ["tuned"], _MOST_ROWS, redact)


def _field_of(answer: str | None, metric: str) -> Any:
    """For a metric on one field of JSON, that field alone, if the answer has it."""
    fields, key = json_in(answer or ""), metric.removeprefix(JSON_FIELD)
    if metric == key or not isinstance(fields, dict) or key not in fields:
        return answer
    return "null" if fields[key] is None else fields[key]


def _suspects(lines: list[Json], redact: Redact) -> Table:
    note = "These rows of the data may have a wrong answer. Correcting those that do improves the next run. "
    note += f"These are the likeliest {_MOST_ROWS}; {SUSPECTS} has all." * (len(lines) > _MOST_ROWS)
    cells = [
        [_shown(each, redact) for each in (_place(line), line["prompt"], line["answer"], line["why"])]
        for line in lines[:_MOST_ROWS]
    ]
    return Table("Suspects", note, ["Where", "Prompt", "Answer", "Why"], cells, len(lines))


def _changed_rows(rows: list[Json], metric: str, redact: Redact) -> Iterator[Table]:
    worse, better = ("Became wrong", "Became right") if _is_a_share(rows, metric) else ("Became worse", "Became better")
    for other, name in _NAMES.items():
        scored = [row for row in rows if all(metric in row["scores"].get(each, {}) for each in (other, "tuned"))]
        gains = [(row["scores"]["tuned"][metric] - row["scores"][other][metric], row) for row in scored]
        gains.sort(key=lambda each: -abs(each[0]))
        for title, sign, most in ((worse, -1, _MOST_ROWS), (better, 1, _MOST_IMPROVED_ROWS)):
            changed = [row for gain, row in gains if sign * gain > 0]
            yield _answers(title, f"By {metric}, against {name}. ", changed, [other, "tuned"], most, redact)


def _is_a_share(rows: list[Json], metric: str) -> bool:
    return all(each.get(metric, 0) in (0, 1) for row in rows for each in row["scores"].values())


def _answers(title: str, note: str, rows: list[Json], models: list[str], most: int, redact: Redact) -> Table:
    keys, has_places = ["prompt", "expected", *models], any(row.get("file") for row in rows)
    cells = [
        [_shown(each, redact) for each in [_place(row)] * has_places]
        + [_shown(row.get("toolCalls", {}).get(key) or row[key], redact) for key in keys]
        for row in rows[:most]
    ]
    note += f"These are the first {most}; {EVALUATION} has all." if len(rows) > most else ""
    return Table(title, note, ["Where"] * has_places + list(map(str.capitalize, keys)), cells, len(rows))


def _place(row: Json) -> str:
    return f"{str(row.get('file')).rpartition('/')[2]} line {row.get('line')}"


def _shown(value: Any, redact: Redact) -> str:
    if isinstance(value, list) and value and "role" in value[-1]:  # a conversation, whose last turn is answered
        value = last_turn_of(value)
    text = redact(value or "" if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False))
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]} ..."
