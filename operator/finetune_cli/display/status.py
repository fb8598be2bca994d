"""A job's status and result in words. What these return is safe for a terminal."""

from collections.abc import Sequence

from finetune_api.harmless_text import one_line
from finetune_api.quantities import describe_bytes
from finetune_api.reasons import Reason
from finetune_api.status.job import JobStatus, Phase
from finetune_api.status.reports import Result
from finetune_api.status.score_table import export_notes, score_notes, score_table, score_text
from finetune_api.times import format_duration
from finetune_cli.display.output import aligned, counted
from finetune_operator.job import Job


def describe_phase(status: JobStatus) -> str:
    if status.phase is None:
        return "Waiting for the operator"
    return status.phase + (f" ({one_line(status.reason)})" if status.reason and status.reason != status.phase else "")


def describe_numbers(status: JobStatus) -> str:
    if not (progress := status.progress):
        return ""
    running, extra = status.phase == Phase.RUNNING, progress.to_json().get("metrics") or {}
    dated = "" if progress.eval_step in (None, progress.step) else f" at step {progress.eval_step}"
    parts = [
        progress.loss is not None and f"loss {progress.loss:.4f}",
        progress.eval_loss is not None and f"eval loss {progress.eval_loss:.4f}{dated}",
        *(f"{one_line(name)} {value:.4g}" for name, value in extra.items()),
        progress.learning_rate is not None and f"lr {progress.learning_rate:.2e}",
        running and progress.tokens_per_second and f"{progress.tokens_per_second:,.0f} tokens/s",
        running and progress.share_of_peak and f"{progress.share_of_peak:.0%} of peak FLOPS",
        running and progress.remaining_seconds and f"{format_duration(progress.remaining_seconds)} left",
    ]
    return _joined(parts, "  ")


def describe_teaching(status: JobStatus) -> str:
    if not ((asked := status.teacher) and asked.total_answers):
        return ""
    tokens = f"{asked.prompt_tokens:,} tokens read and {asked.completion_tokens:,} written"
    return f"Teacher: {asked.answers:,} of {asked.total_answers:,} answers, {asked.new_answers:,} of them new; {tokens}"


def describe_requests(count: int | None) -> list[str]:
    """What `finetune data` and `plan` say of a teacher."""
    if not count:
        return [] if count is None else ["The teacher's answers are all kept already, so a run would make no request."]
    return [
        f"A run would make at most {count:,} requests to the teacher. None was made now, so a short placeholder stands "
        "for each missing answer. The counts of tokens are too low, and the run may hold out other rows."
    ]


def describe_transfer(status: JobStatus) -> str:
    if not (transfer := status.transfer):
        return ""
    return f"{one_line(transfer.action)}: {describe_bytes(transfer.bytes)} of {describe_bytes(transfer.total_bytes)}"


def describe_plan(status: JobStatus) -> str:
    if not (plan := status.plan):
        return ""
    size = plan.hardware.device_bytes
    parts = [
        plan.devices and counted(plan.devices, "device"),
        f"ZeRO stage {plan.stage}",
        plan.offload != "none" and f"offload {plan.offload}",
        plan.layout.sequence_parallel > 1 and f"rows split over {plan.sequence_parallel}",
        f"micro batch {plan.micro_batch_size} x {plan.gradient_accumulation}",
        plan.gradient_checkpointing and "gradient checkpointing",
        f"{describe_bytes(plan.device_memory_bytes)}{f' of {describe_bytes(size)}' if size else ''} a device",
    ]
    return _joined(parts, ", ")


def describe_run(status: JobStatus) -> str:
    if not (run := status.run):
        return ""
    latest = status.checkpoints and status.checkpoints.latest
    parts = [
        one_line(run.uri),
        run.attempt and f"attempt {run.attempt}",
        latest and f"checkpoint of step {latest.step}",
        run.disruptions and counted(run.disruptions, "disruption"),
        run.failures and counted(run.failures, "failure"),
        run.lost_steps and counted(run.lost_steps, "lost step"),
    ]
    return _joined(parts, ", ")


def describe_result(result: Result) -> str:
    ending = "Failed its gate" if result.failed_gate else "Succeeded"
    lines = [f"{ending} after {counted(result.steps, 'step')}. The result is in {result.uri}"]
    if result.also_merged:
        lines.append("Servers cannot take this adapter as it is. Serve model/ beside it, which has it merged.")
    lines.append(f"Training loss {score_text(result.train_loss)}, as a mean over all steps")
    if result.eval_loss is not None and result.base_eval_loss is not None:
        lines.append(f"Eval loss {score_text(result.eval_loss)}, from {score_text(result.base_eval_loss)}")
    if result.scores:
        lines += ["", *aligned(score_table(result.scores, result.exports)), *score_notes(result.scores)]
    lines += [*export_notes(result.exports), *(f"{each.name} is in {each.uri}" for each in result.kept_exports)]
    if result.image:
        lines.append(f"The image is {result.image}")
    if result.gate and result.gate.passed:
        lines += ["", f"The gate holds. {result.gate.note or ''}".strip()]
    for sample in result.samples:
        texts = {"Prompt": sample.prompt, "Before": sample.before, "After": sample.after}
        lines += ["", *(f"{name + ':':8}{' '.join(text.split())}" for name, text in texts.items() if text is not None)]
    return "\n".join(map(one_line, lines))


def outcome_lines(job: Job) -> list[str]:
    status = job.status
    if status.result and (status.phase == Phase.SUCCEEDED or status.reason == Reason.GATE_FAILED):
        return describe_result(status.result).split("\n")
    failure = status.last_failure
    tail = failure.log_tail if failure and failure.reason == status.reason else None
    lines = [f"  {one_line(line)}" for line in (tail or "").splitlines()]
    return [*lines, f"{job.name} has {status.phase}. Its logs: finetune logs {job.name} -n {job.namespace}"]


def _joined(parts: Sequence[object], separator: str) -> str:
    return separator.join(part for part in parts if isinstance(part, str))
