"""report.html: one page with no script, made from the run folder alone. Any of its parts but run.json may be absent."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from statistics import median_high
from typing import TYPE_CHECKING

from finetune_api.quantities import describe_bytes
from finetune_api.reasons import JobError
from finetune_api.spec import JobSpec
from finetune_api.spec.uris import unsigned
from finetune_api.status.plan import Plan
from finetune_api.status.reports import Result, Sample
from finetune_api.status.score_table import score_text
from finetune_api.times import format_duration, parse_timestamp, timestamp
from finetune_trainer.report.charts import Curves, LineChart, Mark, number_label
from finetune_trainer.report.score_report import score_sections
from finetune_trainer.run.folder import METRICS, RunFolder
from finetune_trainer.run.gate_state import EARLIER_SCORES, alias_note
from finetune_trainer.run.progress import read_attempts, read_baseline
from finetune_trainer.run.records import AttemptEntry, PlanRecord, RunRecord

if TYPE_CHECKING:
    import jinja2

_FINAL = '<meta name="finetune-run" content="finished">'
_CHARTS_FROM_ZERO = {
    "learningRate": "Learning rate",
    "tokensPerSecond": "Tokens per second",
    "gradNorm": "Gradient norm",
}
_MOST_EXTRA_CHARTS = 24
_LARGEST_VALUE = 1e100
_STOPPED = "It was asked to stop: by an eviction, suspend, an edit or Ctrl-C."
_VANISHED = "It ended without a word, as when a pod is killed or its node is lost."


def is_final(page: bytes | None) -> bool:
    """Whether the page was written for the finished run."""
    return _FINAL.encode() in (page or b"")


def run_report(folder: RunFolder, redact: Callable[[str], str]) -> bytes:
    record, result, attempts = folder.prepared_record(), folder.result(), read_attempts(folder)
    curves, extra_curves = _read_curves(folder)
    spec, plan = folder.job.spec, None
    with suppress(JobError):  # another release's
        plan = folder.read("state/plan.json", PlanRecord)
    unanswered = [Sample(prompt=prompt, before=text) for prompt, text in read_baseline(folder).answers.items()]
    marks, interruptions = _interruptions(attempts, finished=result is not None)
    samples = result.samples if result else unanswered
    page = _template().render(
        redact=redact,
        final_tag=_FINAL,
        name=folder.name,
        result=result,
        summary=_summary(folder, result, attempts),
        tiles=_tiles(record, result, curves, attempts, len(interruptions)),
        warnings=folder.result_warnings() if result else record.warnings,
        scores=score_sections(folder, result, redact) if result and result.scores else None,
        charts=_charts(curves, extra_curves, marks, record.facts.total_steps),
        interruptions=interruptions,
        answers=[[redact(text or "") for text in (each.prompt, each.before, each.after)] for each in samples],
        settings={
            "Data": _data(record, folder),
            "Plan": plan and _plan(plan, curves),
            "Training": _training(record, spec),
        },
        now=_clock(timestamp(time.time())),
        libraries=record.libraries,
    )
    return page.encode(errors="replace")


@cache
def _template() -> "jinja2.Template":
    import jinja2  # only now, in the report's own thread, so that the agent starts the ranks no later

    loader = jinja2.PackageLoader("finetune_trainer.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": number_label, "text": _as_text}
    return environment.get_template("report.html.jinja")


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


def _summary(folder: RunFolder, result: Result | None, attempts: list[AttemptEntry]) -> str:
    if result:
        best = (
            f" The checkpoint of step {result.best_step:,} was the best, and is delivered." if result.best_step else ""
        )
        if gate := result.failed_gate:
            state = "has not been checked" if gate.unchecked else "failed"
            stale = f" {EARLIER_SCORES}" if gate.unchecked and result.scores else ""
            held_back = f". {note}" if (note := alias_note(folder)) else ", so it is held back."
            return f"Trained, but its gate {state}{held_back}{stale} The weights are in {result.uri}.{best}"
        merged = " Serve the merged model/ beside it, since servers cannot use this adapter." * bool(result.also_merged)
        return f"Finished. The result is in {result.uri}.{merged}{best}"
    if attempts and attempts[-1].ending:
        return f"Not finished. The last attempt ended as {attempts[-1].ending}."
    return "Not finished. Training was going on when this page was written."


def _short(value: float) -> str:
    """Few enough characters for a tile's one line."""
    return number_label(float(f"{value:.3g}"))


def _tiles(
    record: RunRecord, result: Result | None, curves: Curves, attempts: list[AttemptEntry], interruptions: int
) -> dict[str, str]:
    total = record.facts.total_steps
    reached = [step for step, _ in curves["step"][-1:]] + [each.last_step or 0 for each in attempts[-1:]]
    tiles = {"Steps": f"{result.steps:,}" if result else f"{max(reached, default=0):,} of {total:,}"}
    if result:  # the very numbers of the model card
        tiles["Training loss, mean"] = score_text(result.train_loss)
    elif losses := curves["loss"]:
        # Each line has the mean since the line before, so only one of step 1 tells where the model began.
        name = f"Loss, from {_short(losses[0][1])}" if losses[0][0] == 1 else "Loss, last steps"
        tiles[name] = _short(losses[-1][1])
    eval_losses = curves["evalLoss"]
    if eval_losses and not result and eval_losses[-1][0] == 0:
        tiles["Eval, before training"] = _short(eval_losses[-1][1])
    elif result and result.eval_loss is not None and result.base_eval_loss is not None:
        tiles[f"Eval loss, from {score_text(result.base_eval_loss)}"] = score_text(result.eval_loss)
    elif eval_losses:
        tiles[f"Eval, from {_short(eval_losses[0][1])}"] = _short(eval_losses[-1][1])
    if speeds := curves["tokensPerSecond"]:
        tiles["Tokens/s, median"] = f"{median_high(value for _, value in speeds):,.0f}"
    if shares := [value for _, value in curves["shareOfPeak"] if value <= 1]:  # an earlier release may have noted more
        tiles["Of the peak, median"] = f"{median_high(shares):.0%}"
    if attempts:  # a folder of an earlier release does not know
        tiles["Interruptions"] = str(interruptions)
        if ended := attempts[-1].ended:
            tiles["Start to end"] = format_duration(parse_timestamp(ended) - parse_timestamp(attempts[0].started))
    return tiles


def _charts(curves: Curves, extra_curves: Curves, marks: list[Mark], steps: int) -> Iterator[LineChart]:
    if curves["loss"] or curves["evalLoss"]:
        yield LineChart(
            "Loss", {"training": curves["loss"], "evaluation": curves["evalLoss"]}, marks, steps, height=300
        )
    for name in sorted(extra_curves)[:_MOST_EXTRA_CHARTS]:
        if points := extra_curves[name]:
            yield LineChart(name, {name: points}, marks, steps)
    for name, title in _CHARTS_FROM_ZERO.items():
        if points := curves[name]:
            yield LineChart(title, {title: points}, marks, steps, from_zero=True)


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


def _data(record: RunRecord, folder: RunFolder) -> dict[str, object]:
    facts, dataset = record.facts, record.resolved.get("dataset", {})
    return {
        "Source": "\n".join(unsigned(each.uri) for each in folder.job.spec.dataset.training_sources.values()),
        "Format": dataset.get("format"),
        "Training rows": facts.rows,
        "Evaluation rows": facts.eval_rows,
        "Rows cut": facts.truncated,
        "Dropped": facts.dropped,
        "Tokens": facts.tokens,
        "Tokens that are learned": facts.learned_tokens,
        "Images": facts.images,
        "Tokens of images": facts.image_tokens,
        "Longest sequence": facts.longest_row,
        "Limit on a row's tokens": dataset.get("maxLength"),
    }


def _plan(plan: Plan, curves: Curves) -> dict[str, object]:
    peak = max((value for _, value in curves["peakMemoryBytes"]), default=None)
    return {
        "Devices": plan.devices,
        "ZeRO stage": plan.stage,
        "Offload": plan.offload,
        "Sequence parallelism": plan.sequence_parallel,
        "Micro batch": plan.micro_batch_size,
        "Micro batches a step": plan.gradient_accumulation,
        "Recomputed layers": plan.gradient_checkpointing if plan.recomputed_layers is None else plan.recomputed_layers,
        "Padding": not plan.padding_free,
        "Tokens saved by shared starts": f"{plan.shared_tokens:.0%}" if plan.shared_tokens else None,
        "Device memory, planned": describe_bytes(plan.device_memory_bytes),
        "Device memory, measured": peak and describe_bytes(peak),
        "Pod memory, planned": describe_bytes(plan.host_memory_bytes),
    }


def _training(record: RunRecord, spec: JobSpec) -> dict[str, object]:
    facts, training, lora = record.facts, record.resolved.get("training", {}), record.resolved.get("lora")
    return {
        "Base model": unsigned(record.model.uri),
        "Distilled from": record.teacher and unsigned(record.teacher.uri),
        "Base quantized to": None if spec.model.quantization == "none" else spec.model.quantization,
        "Chat template from": spec.tokenizer.chat_template_from and unsigned(spec.tokenizer.chat_template_from),
        "Method": record.resolved.get("method"),
        "Weights": f"LoRA of rank {lora.get('r')}" if lora else "all",
        "Trained parameters": f"{facts.trainable_parameters:,} of {facts.parameters:,}",
        "Epochs": None if training.get("maxSteps") else f"{training.get('epochs', 1):g}",
        "Global batch": facts.global_batch_size,
        "Learning rate": training.get("learningRate"),
        "Scheduler": training.get("scheduler"),
    }


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _clock(moment: str) -> str:
    return moment.replace("T", " ").replace("Z", " UTC")
