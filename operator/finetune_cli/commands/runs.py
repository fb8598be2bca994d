"""finetune runs"""

import json
from typing import Annotated

import typer

from finetune_api.harmless_text import one_line
from finetune_api.protocol.replies import RunList, RunSummary
from finetune_api.protocol.requests import ListRuns
from finetune_api.reasons import did_you_mean
from finetune_api.spec.metrics import EVAL_LOSS, lower_is_better
from finetune_api.status.score_table import score_text
from finetune_cli.cluster.options import ClusterOptions, HelperPodOptions
from finetune_cli.display.output import Format, FormatOption, InputError, aligned, counted, print_json, print_note
from finetune_cli.outputs.locations import parse_location
from finetune_cli.outputs.requests import ask
from finetune_cli.trainer import ClaimOption, parse_claims

_MOST_METRICS, _LONGEST_SETTING = 6, 40


def runs(
    uri: Annotated[str, typer.Argument(help="A job's output.uri, its manifest, or ftj/NAME.")],
    best: Annotated[str | None, typer.Option(metavar="METRIC", help="Print only the winner's URI.")] = None,
    claim: ClaimOption = None,
    *,
    helper_pod: HelperPodOptions,
    cluster: ClusterOptions,
    output: FormatOption = Format.TEXT,
) -> None:
    """List the runs under an output, with the settings that differ and their scores."""
    location = parse_location(uri, is_a_run=False)
    found = ask(location, ListRuns(), RunList, parse_claims(claim), cluster, helper_pod).runs
    winner = _best_of(found, best) if best else None
    if output == Format.JSON:
        print_json(
            {"formatVersion": 1, "runs": [each.to_json() for each in found]} | ({"best": winner.uri} if winner else {})
        )
    elif winner:
        print(one_line(winner.uri))
    else:
        print("\n".join(aligned(_table(found))) if found else f"{one_line(uri)} has no runs.")
        for metric in _metrics_of(found)[:_MOST_METRICS]:
            if len({_scorer_digest(each, metric) for each in found} - {None}) > 1:
                print_note(f"Warning: these runs' {one_line(metric)} scores come from different rubrics or functions.")
        if left_out := _metrics_of(found)[_MOST_METRICS:]:
            print_note(f"-o json has {counted(len(left_out), 'more metric')}.")


def _best_of(found: list[RunSummary], metric: str) -> RunSummary:
    """The run with the best score that passed its gate. Of equals, the one with the lower eval loss."""
    scored = [each for each in found if metric in each.scores]
    if not scored:
        known = list(dict.fromkeys(name for each in found for name in each.scores))
        hint = did_you_mean(metric, known) + (f" They have: {', '.join(known[:12])}." if known else "")
        raise InputError(one_line(f"--best: no finished run has {metric}.{hint}"))
    if not (passed := [each for each in scored if each.result and not each.result.failed_gate]):
        raise InputError(f"--best: every run with {one_line(metric)} has failed its gate, or has yet to pass it.")
    newest = next(filter(None, (_scorer_digest(each, metric) for each in reversed(scored))), None)
    if others := [each for each in passed if _scorer_digest(each, metric) not in (None, newest)]:
        problem = f"{counted(len(others), 'run')} scored by another rubric or function than the newest run"
        if not (passed := [each for each in passed if each not in others]):
            raise InputError(f"--best: only {problem} passed the gate. Run its job again with today's evaluation.")
        print_note(f"Left out: {problem}.")
    if len({(each.eval_rows_digest, _scored_rows(each, metric)) for each in passed}) > 1:
        print_note("Warning: these runs were scored on different rows, so their scores may not compare.")
    sign = 1 if lower_is_better(metric) else -1
    return min(passed, key=lambda each: (sign * each.scores[metric], each.scores.get(EVAL_LOSS, 0)))


def _scorer_digest(run: RunSummary, metric: str) -> str | None:
    """The digest of the metric's rubric or function. None for a built-in one, and from an earlier release."""
    return next(
        (each.scorer_digest for each in (run.result and run.result.scores) or [] if each.metric == metric), None
    )


def _scored_rows(run: RunSummary, metric: str) -> int | None:
    """How many answers the score is of. None for the loss, which evaluation.rows does not limit."""
    scores = (run.result and metric != EVAL_LOSS and run.result.scores) or []
    return next((each.rows for each in scores if each.metric == metric), None)


def _metrics_of(found: list[RunSummary]) -> list[str]:
    return list(dict.fromkeys(name for each in found for name in each.scores if name != EVAL_LOSS))


def _table(found: list[RunSummary]) -> list[list[str]]:
    fields = dict.fromkeys(name for each in found for name in each.settings)
    differing = [name for name in fields if len({json.dumps(each.settings.get(name)) for each in found}) > 1]
    metrics = _metrics_of(found)[:_MOST_METRICS]
    metrics += [EVAL_LOSS] * any(EVAL_LOSS in each.scores for each in found)
    rows = [["Run", "Begun", "State", "Alias", *differing, *metrics]]
    for each in found:
        head = [each.name, each.created[:16].replace("T", " "), _state(each), ",".join(each.aliases)]
        settings = (_setting(each.settings.get(name)) for name in differing)
        rows.append([*head, *settings, *(score_text(each.scores.get(name)) for name in metrics)])
    return rows


def _state(run: RunSummary) -> str:
    if run.result is None:
        return "unfinished"
    if run.result.gate and run.result.gate.unchecked:
        return "gate unchecked"
    return "gate failed" if run.result.failed_gate else "passed" if run.result.gate else "finished"


def _setting(value: object) -> str:
    text = "-" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    half = _LONGEST_SETTING // 2
    return text if len(text) <= _LONGEST_SETTING else f"{text[: half - 3]}...{text[-half:]}"
