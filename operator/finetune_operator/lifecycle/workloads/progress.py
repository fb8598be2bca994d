"""Mirrors the pods' reports into the status."""

from finetune_api.protocol.job_file import Holder
from finetune_api.spec.uris import join_uri
from finetune_api.status.reports import AgentState, Checkpoint, CheckpointList, Report
from finetune_api.status.warnings import WarningReason
from finetune_api.times import timestamp
from finetune_operator.lifecycle.draft import Draft


def absorb_reports(draft: Draft) -> None:
    """Takes the newest attempt's last report, even after its end: a stopping pod reports the checkpoint it saved."""
    if draft.status.run is None:
        return
    ledger, job, agent = draft.ledger, draft.job, current_agent(draft)
    name = job.workload_name(ledger.run_number, "train", draft.run.attempt)
    if ledger.workload and ledger.workload.traits.reads_sources:
        name = ledger.workload.name
    elif draft.status.facts and not draft.status.plan:  # prepare has looked at the run folder since that attempt
        return
    reports = [pod.outcome.report for pod in draft.seen.pods_of(name) if pod.outcome and pod.outcome.report]
    if agent:
        draft.add_warnings(agent.warnings)
    if not reports and agent and agent.report:
        reports = [agent.report]
    if reports:
        _absorb(draft, max(reports, key=lambda each: each.progress.step if each.progress else -1))


def current_agent(draft: Draft) -> AgentState | None:
    """The first pod's last answer, unless it is from an earlier workload."""
    agent, ledger = draft.seen.agent, draft.ledger
    if agent is None or ledger.workload is None or not ledger.workload.started:
        return None
    holder = Holder(owner=draft.job.owner(ledger.run_number), attempt=draft.run.attempt)
    return agent if agent.holder == str(holder) else None


def _absorb(draft: Draft, report: Report) -> None:
    status, run = draft.status, draft.run
    known = (status.checkpoints.latest, status.checkpoints.best) if status.checkpoints else ()

    def checkpoint(step: int | None, eval_loss: float | None) -> Checkpoint | None:
        if step is None:
            return None
        time = next((each.time for each in known if each and each.step == step), timestamp(draft.now))
        uri = join_uri(run.uri, "checkpoints", f"step-{step}")
        return Checkpoint(step=step, uri=uri, eval_loss=eval_loss, time=time)

    if report.progress and report.progress.step:
        draft.drop_warnings(WarningReason.MAY_NOT_FIT)
    status.progress = report.progress or status.progress
    run.lost_steps = max(run.lost_steps, report.lost_steps)
    run.transport = report.transport or run.transport
    run.transforms = report.transforms or run.transforms
    best = checkpoint(report.best_checkpoint, report.best_eval_loss)
    latest = best if report.latest_checkpoint == report.best_checkpoint else checkpoint(report.latest_checkpoint, None)
    status.checkpoints = CheckpointList(latest=latest, best=best) if latest else None
    if workload := draft.ledger.workload:
        workload.origin = _origin(report)
        if draft.ledger.sizing:  # only resizing needs to know
            workload.has_stepped = bool(report.progress and report.progress.step > (report.resumed_from or 0))


def _origin(report: Report) -> str:
    origin = f", resumed from step {report.resumed_from}" if report.resumed_from else ""
    if report.skipped_checkpoints:
        steps = ", ".join(f"step-{step}" for step in report.skipped_checkpoints)
        origin += f" (not whole, and so passed over: {steps})"
    return origin
