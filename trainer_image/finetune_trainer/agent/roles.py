"""What the agent does in a prepare pod, and in a training pod."""

from contextlib import suppress

from finetune_api.job_file import JobFile
from finetune_api.reasons import JobError
from finetune_api.reports import AgentState, Outcome
from finetune_trainer.agent import processes
from finetune_trainer.agent.logs import Logs
from finetune_trainer.agent.server import serve
from finetune_trainer.agent.supervisor import Supervisor
from finetune_trainer.checkpoints.standing import standing_of
from finetune_trainer.reporting.exchange import Exchange
from finetune_trainer.storage.run_folder import RunFolder


def prepare(job: JobFile, logs: Logs, supervisor: Supervisor) -> Outcome:
    outcome = supervisor.run("prepare", ["-m", "finetune_trainer.prepare"], ["prepare"], {})
    folder = RunFolder(job)
    with suppress(JobError):
        if outcome.kind != "Succeeded" and folder.own_record():
            logs.keep_in(folder.logs / "prepare")
    return outcome


def train(job: JobFile, exchange: Exchange, logs: Logs, supervisor: Supervisor, node: int, port: int) -> Outcome:
    folder = RunFolder(job)
    record = folder.prepared_record()
    if result := folder.result():
        return Outcome(kind="Succeeded", result=result, report=standing_of(folder))
    if node == 0:
        folder.take_hold()
    logs.keep_in(folder.logs / f"attempt-{job.holder.attempt}", node)
    if port:
        serve(port, lambda: AgentState(holder=str(job.holder), report=exchange.report(), stalled=supervisor.stalled))

    if record.model.download_bytes:
        fetched = supervisor.run("fetch", ["-m", "finetune_trainer.agent.fetch"], ["fetch"], {})
        if fetched.kind != "Prepared":
            return fetched
    if not supervisor.wait_for_peers():
        return Outcome(kind="Stopped")
    devices = job.spec.compute.devices_per_node
    ranks = [f"rank-{node * devices + local}" for local in range(devices)]
    outcome = supervisor.run(
        "torchrun", processes.torchrun_arguments(job, node), ranks, processes.rank_environment(job)
    )
    outcome.report = exchange.report()
    return outcome
