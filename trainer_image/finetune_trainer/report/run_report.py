"""report.html: one page with no script, made from the run folder alone. Any of its parts but run.json may be absent."""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from html import escape
from pathlib import Path
from statistics import median_high

from finetune_api.quantities import describe_bytes
from finetune_api.reasons import JobError
from finetune_api.spec.uris import unsigned
from finetune_api.status.plan import Plan
from finetune_api.status.reports import Result, Sample
from finetune_api.status.warnings import JobWarning
from finetune_api.times import format_duration, parse_timestamp, timestamp
from finetune_trainer.report.charts import Mark, Point, Series, line_chart, number_label
from finetune_trainer.report.score_report import scores_sections
from finetune_trainer.report.tables import html_table
from finetune_trainer.run.attempts import read_attempts
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.gate_state import EARLIER_SCORES, note_on_the_alias
from finetune_trainer.run.journal import METRICS, read_baseline
from finetune_trainer.run.records import AttemptEntry, PlanRecord, RunRecord

_FINAL = '<meta name="finetune-run" content="finished">'
_NO_REQUESTS = """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
_MOST_EXTRA_CHARTS = 24
_LARGEST_VALUE = 1e100
_STOPPED = "It was asked to stop: by an eviction, suspend, an edit or Ctrl-C."
_VANISHED = "It ended without a word, as when a pod is killed or its node is lost."

Curves = dict[str, list[Point]]


def is_final(page: bytes | None) -> bool:
    return _FINAL.encode() in (page or b"")


def run_report(folder: RunFolder, redact: Callable[[str], str]) -> bytes:
    record, result, attempts = folder.prepared_record(), folder.result(), read_attempts(folder)
    curves, extra_curves = _read_curves(folder)
    plan = None
    with suppress(JobError):  # another release's
        plan = folder.read("state/plan.json", PlanRecord)
    unanswered = [Sample(prompt=prompt, before=text) for prompt, text in read_baseline(folder).answers.items()]
    marks, interruptions = _interruptions(attempts, finished=result is not None)
    versions = ", ".join(f"{name} {version}" for name, version in record.libraries.items())
    name = escape(folder.job.run_name)
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _NO_REQUESTS,
        _FINAL if result else "",
        f"<title>{name}</title><style>{Path(__file__).with_name('report.css').read_text()}</style></head><body>",
        f'<h1>{name}</h1><p class="note">{escape(_standing(folder, result, attempts))}</p>',
        _tiles(record, result, curves, attempts, len(interruptions)),
        _warnings(folder.result_warnings() if result else record.warnings, redact),
        scores_sections(folder, result, redact) if result else "",
        _charts(curves, extra_curves, marks, record.facts.total_steps),
        _interruptions_section(interruptions),
        _answers(result.samples if result else unanswered, redact),
        '<div class="columns">',
        _pairs("Data", _data(record, folder)),
        _pairs("Plan", _plan(plan, curves)) if plan else "",
        _pairs("Training", _training(record)),
        f"</div><footer>Written at {_clock(timestamp(time.time()))}. {escape(versions)}</footer></body></html>\n",
    ]
    return "\n".join(filter(None, parts)).encode(errors="replace")


def _read_curves(folder: RunFolder) -> tuple[Curves, Curves]:
    """Every number in metrics.jsonl, and apart from them those under `metrics`, whose names the method chooses."""
    curves: Curves = defaultdict(list)
    extra_curves: Curves = defaultdict(list)
    for text in (folder.store.read(METRICS) or b"").splitlines():
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # a line that a crash cut short
            line = json.loads(text)
            for target, numbers in ((curves, line), (extra_curves, line.get("metrics") or {})):
                for name, value in numbers.items():
                    if isinstance(value, int | float) and abs(value) < _LARGEST_VALUE:
                        target[name].append((int(line["step"]), value))
    return curves, extra_curves


def _standing(folder: RunFolder, result: Result | None, attempts: list[AttemptEntry]) -> str:
    if result:
        best = (
            f" The checkpoint of step {result.best_step:,} was the best, and is delivered." if result.best_step else ""
        )
        if gate := result.failed_gate:
            verdict = "has not been checked" if gate.unchecked else "failed"
            stale = f" {EARLIER_SCORES}" if gate.unchecked and result.scores else ""
            held_back = f". {note}" if (note := note_on_the_alias(folder)) else ", so it is held back."
            return f"Trained, but its gate {verdict}{held_back}{stale} The weights are in {result.uri}.{best}"
        return f"Finished. The result is in {result.uri}.{best}"
    if attempts and attempts[-1].ending:
        return f"Not finished. The last attempt ended as {attempts[-1].ending}."
    return "Not finished. Training was going on when this page was written."


def _short(value: float) -> str:
    """Few enough characters for a tile's one line."""
    return number_label(float(f"{value:.3g}"))


def _tiles(
    record: RunRecord, result: Result | None, curves: Curves, attempts: list[AttemptEntry], interruptions: int
) -> str:
    total = record.facts.total_steps
    reached = [step for step, _ in curves["step"][-1:]] + [each.last_step or 0 for each in attempts[-1:]]
    tiles = {"Steps": f"{result.steps:,}" if result else f"{max(reached, default=0):,} of {total:,}"}
    if losses := curves["loss"]:
        # Each line has the mean since the line before, so only one of step 1 tells where the model began.
        name = f"Loss, from {_short(losses[0][1])}" if losses[0][0] == 1 else "Loss, last steps"
        tiles[name] = _short(losses[-1][1])
    if eval_losses := curves["evalLoss"]:
        delivered = result.eval_loss if result and result.eval_loss is not None else eval_losses[-1][1]
        tiles[f"Eval, from {_short(eval_losses[0][1])}"] = _short(delivered)
    if speeds := curves["tokensPerSecond"]:
        tiles["Tokens/s, median"] = f"{median_high(value for _, value in speeds):,.0f}"
    if shares := curves["shareOfPeak"]:
        tiles["Of the peak, median"] = f"{median_high(value for _, value in shares):.0%}"
    if attempts:  # a folder of an earlier release does not know
        tiles["Interruptions"] = str(interruptions)
        if ended := attempts[-1].ended:
            tiles["Start to end"] = format_duration(parse_timestamp(ended) - parse_timestamp(attempts[0].started))
    cells = "".join(f"<div><b>{escape(value)}</b>{escape(name)}</div>" for name, value in tiles.items())
    return f'<div class="tiles">{cells}</div>'


def _warnings(warnings: list[JobWarning], redact: Callable[[str], str]) -> str:
    lines = "".join(f"<p><b>{escape(each.reason)}</b> {escape(redact(each.message))}</p>" for each in warnings)
    return f'<section class="warnings"><h2>Warnings</h2>{lines}</section>' if warnings else ""


def _charts(curves: Curves, extra_curves: Curves, marks: list[Mark], steps: int) -> str:
    def single(title: str, points: list[Point], *, from_zero: bool = False) -> str:
        return line_chart(title, [Series(title, points)], marks, steps, from_zero=from_zero)

    losses = [Series("training", curves["loss"]), Series("evaluation", curves["evalLoss"])]
    charts = [
        line_chart("Loss", losses, marks, steps, height=300),
        *(single(name, extra_curves[name]) for name in sorted(extra_curves)[:_MOST_EXTRA_CHARTS]),
        single("Learning rate", curves["learningRate"], from_zero=True),
        single("Tokens per second", curves["tokensPerSecond"], from_zero=True),
        single("Gradient norm", curves["gradNorm"], from_zero=True),
    ]
    return "".join(charts) or "<p>No step has been reported yet.</p>"


def _interruptions(attempts: list[AttemptEntry], *, finished: bool) -> tuple[list[Mark], list[list[str]]]:
    marks: list[Mark] = []
    rows: list[list[str]] = []
    for index, entry in enumerate(attempts):
        is_last = index == len(attempts) - 1
        if entry.ending == "Succeeded" or (is_last and (finished or not entry.ending)):
            continue
        number, ending = str(len(rows) + 1), entry.ending or "Vanished"
        cause = f"{ending}: {entry.message or (_STOPPED if entry.ending else _VANISHED)}"
        resumed = next((each.first_step for each in attempts[index + 1 :] if each.first_step is not None), None)
        if (step := entry.last_step) is not None:
            marks.append(Mark(number, f"{ending} after step {step:,}", step, step if resumed is None else resumed))
        when = _clock(entry.ended) if entry.ended else "" if is_last else f"by {_clock(attempts[index + 1].started)}"
        steps = ["" if each is None else f"{each:,}" for each in (step, resumed)]
        rows.append([number, when, *steps, f"attempt-{entry.attempt}", cause])
    return marks, rows


def _interruptions_section(rows: list[list[str]]) -> str:
    if not rows:
        return ""
    note = '<p class="note">Each is a dashed line in the charts. The shaded steps before it were trained again.</p>'
    table = html_table(["", "When", "After step", "Resumed from", "Logs", "Cause"], rows)
    return f'<section class="interruptions"><h2>Interruptions</h2>{note}{table}</section>'


def _answers(samples: list[Sample], redact: Callable[[str], str]) -> str:
    if not samples:
        return ""
    rows = [[redact(text or "") for text in (each.prompt, each.before, each.after)] for each in samples]
    return f'<section class="answers"><h2>Answers</h2>{html_table(["Prompt", "Before", "After"], rows)}</section>'


def _data(record: RunRecord, folder: RunFolder) -> dict[str, object]:
    facts, dataset = record.facts, record.resolved.get("dataset", {})
    return {
        "Source": "\n".join(unsigned(each.uri) for each in folder.job.spec.dataset.training_sources.values()),
        "Format": dataset.get("format"),
        "Training rows": facts.rows,
        "Evaluation rows": facts.eval_rows,
        "Cut to maxLength": facts.truncated,
        "Dropped": facts.dropped,
        "Tokens": facts.tokens,
        "Tokens that are learned": facts.learned_tokens,
        "Images": facts.images,
        "Tokens of images": facts.image_tokens,
        "Longest sequence": facts.longest_row,
        "maxLength": dataset.get("maxLength"),
    }


def _plan(plan: Plan, curves: Curves) -> dict[str, object]:
    peak = max((value for _, value in curves["peakMemoryBytes"]), default=None)
    return {
        "Devices": plan.devices,
        "ZeRO stage": plan.stage,
        "Offload": plan.offload,
        "Devices to a row": plan.sequence_parallel,
        "Micro batch": plan.micro_batch_size,
        "Micro batches a step": plan.gradient_accumulation,
        "Recomputed layers": plan.gradient_checkpointing if plan.recomputed_layers is None else plan.recomputed_layers,
        "Padding": not plan.padding_free,
        "Device memory, planned": describe_bytes(plan.device_memory_bytes),
        "Device memory, measured": peak and describe_bytes(peak),
        "Pod memory, planned": describe_bytes(plan.host_memory_bytes),
    }


def _training(record: RunRecord) -> dict[str, object]:
    facts, training, lora = record.facts, record.resolved.get("training", {}), record.resolved.get("lora")
    return {
        "Base model": unsigned(record.model.uri),
        "Method": record.resolved.get("method"),
        "Weights": f"LoRA of rank {lora.get('r')}" if lora else "all",
        "Trained parameters": f"{facts.trainable_parameters:,} of {facts.parameters:,}",
        "Global batch": facts.global_batch_size,
        "Learning rate": training.get("learningRate"),
        "Scheduler": training.get("scheduler"),
    }


def _pairs(title: str, values: dict[str, object]) -> str:
    known = {name: _as_text(value) for name, value in values.items() if value is not None}
    rows = "".join(f'<tr><th scope="row">{name}</th><td>{escape(text)}</td></tr>' for name, text in known.items())
    return f"<section><h2>{title}</h2><table><tbody>{rows}</tbody></table></section>"


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _clock(moment: str) -> str:
    return moment.replace("T", " ").replace("Z", " UTC")
