"""Fits an outcome into a termination message, which the kubelet would otherwise cut anywhere."""

import copy
import json

from finetune_api.base import Json
from finetune_api.status.reports import MAX_OUTCOME_BYTES

_MOST_FAILURES = 4


def termination_message(outcome: Json) -> str:
    for characters in (1200, 900, 700, 500, 400, 300, 240, 180, 140, 110, 90, 70, 50, 30, 15, 0):
        text = _compact(_shortened(outcome, characters))
        if len(text.encode()) <= MAX_OUTCOME_BYTES:
            return text
    shortest = _shortened(outcome, 0)
    result = shortest.get("result", {})
    of_exports, of_the_model = [each.get("scores", []) for each in result.get("exports", [])], result.get("scores", [])
    while len(text.encode()) > MAX_OUTCOME_BYTES and (scores := max([*of_exports, of_the_model], key=len)):
        scores.pop()  # the gate's come first
        text = _compact(shortest)
    return text


def _compact(outcome: Json) -> str:
    return json.dumps(outcome, ensure_ascii=False, separators=(",", ":"))


def _shortened(whole: Json, characters: int) -> Json:
    outcome = copy.deepcopy(whole)
    if failure := outcome.get("failure"):  # the message matters more than the log
        failure["message"] = _cut(failure["message"], 200 + 3 * characters)[:2048]
        if (tail := failure.pop("logTail", "")) and characters:
            failure["logTail"] = tail[-characters:]
    if characters < 1200:  # the operator has most likely polled them already
        outcome.get("report", {}).pop("transforms", None)
    if characters < 500 and (metrics := outcome.get("report", {}).get("progress", {}).get("metrics")):
        for name in [name for name in metrics if "/" in name]:  # each reward function's, which metrics.jsonl has too
            del metrics[name]
    if warnings := outcome.pop("warnings", None):  # they too matter more than the log and the samples
        length = max(2 * characters, len("..."))
        outcome["warnings"] = [each | {"message": _cut(each["message"], length)} for each in warnings]
    if result := outcome.get("result"):
        result["uri"] = result.get("uri", "").rpartition("/")[2]  # the operator knows the rest
        samples = result.get("samples", []) if characters else []
        result["samples"] = [{key: _cut(text, characters) for key, text in sample.items()} for sample in samples]
        for export in result.get("exports", []):
            export.pop("uri", None)
        for score in (each for owner in (result, *result.get("exports", [])) for each in owner.get("scores", [])):
            score |= {key: float(f"{value:.7g}") for key, value in score.items() if isinstance(value, float)}
        if ruin := result.get("ruin"):  # a warning has the same words
            ruin["message"] = _cut(ruin["message"], max(characters, len("...")))
        if len(failures := result.get("gate", {}).get("failures", [])) > _MOST_FAILURES and characters < 1200:
            failures[_MOST_FAILURES:] = [f"result.json has {len(failures) - _MOST_FAILURES} more."]
        failures[:] = [_cut_to_bytes(each, 200 + characters) for each in failures]
    return outcome


def _cut_to_bytes(text: str, size: int) -> str:
    return _cut(text, len(text.encode()[:size].decode(errors="ignore")))


def _cut(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 3] + "..."
