"""What the agent does in each kind of pod."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass

import psutil

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.status.reports import AgentState, Failure, Outcome, Report
from finetune_trainer.agent import processes
from finetune_trainer.agent.log_upload import LogUpload
from finetune_trainer.agent.logs import Logs
from finetune_trainer.agent.rank_environment import rank_environment
from finetune_trainer.agent.report_keeper import ReportKeeper, rewrite_the_report
from finetune_trainer.agent.server import serve
from finetune_trainer.agent.supervisor import Children, Supervisor
from finetune_trainer.run.answers import unanswered_samples
from finetune_trainer.run.deliveries import damage_to
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.prepared_files import check_prepared
from finetune_trainer.run.progress import stored_report
from finetune_trainer.run.records import PlanRecord
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.tracking import trackers_of

_TRACKERS_FLUSH_SECONDS = 3
_MAY_BE_THE_FOLDER = (Reason.CRASHED, Reason.OUTPUT_NOT_WRITABLE)
_OF_THE_FOLDER = (Reason.RUN_FOLDER_DAMAGED, Reason.OUTPUT_NOT_WRITABLE, Reason.STORE_UNAVAILABLE)


@dataclass(frozen=True)
class Pod:
    """What a role works with: the job, and the agent's means to run and watch processes."""

    job: JobFile
    channel: AgentChannel
    logs: Logs
    supervisor: Supervisor
    node: int
    port: int

    def serve(self) -> None:
        def state() -> AgentState:
            report, transfer = self.channel.report(), self.channel.transfer()
            return AgentState(
                holder=str(self.job.holder),
                report=report,
                transfer=transfer,
                teaching=self.channel.teaching(),
                stalled=self.supervisor.stalled,
                warnings=self.channel.warnings(),
            )

        if self.port:
            serve(self.port, state)

    def run(self, name: str, module: str, *arguments: str) -> Outcome:
        return self.supervisor.run(name, ["-m", f"finetune_trainer.{module}", *arguments])

    def run_prepare(self, program: str, *arguments: str) -> Outcome:
        """Runs one of the programs that prepare/__main__.py lists."""
        return self.run(program, "prepare", program, *arguments)

    def ranks(self, program: str) -> AbstractContextManager[Children]:
        names = processes.ranks_of(self.job, self.node, program)
        return self.supervisor.started(["-m", f"finetune_trainer.{program}"], names, rank_environment(self.job))

    @contextmanager
    def keeping_logs(self, folder: RunFolder, name: str, node: int | None = None) -> Iterator[None]:
        self.logs.keep_in(folder.local / "logs" / name, node)
        upload = LogUpload(self.job, f"logs/{name}")
        try:
            yield
        finally:
            upload.finish()


def check(pod: Pod) -> Outcome:
    pod.serve()
    return pod.run_prepare("check")


def prepare(pod: Pod) -> Outcome:
    pod.serve()
    outcome = pod.run_prepare("prepare")
    if outcome.kind == "Succeeded":
        rewrite_the_report(pod.job, unless_final=True)
    folder = RunFolder(pod.job, patience_seconds=0)
    with suppress(JobError):
        if outcome.kind != "Succeeded" and not outcome.folder_suffix and folder.own_record():
            with pod.keeping_logs(folder, "prepare"):
                pass
    return outcome


def standby(pod: Pod) -> Outcome:
    """Keeps a node's room until the operator has a use for it."""
    while not pod.supervisor.stop_requests:
        pod.supervisor.watchdog.feed()
        time.sleep(0.2)
    return Outcome(kind="Stopped")


def publish(pod: Pod) -> Outcome:
    pod.serve()
    folder = RunFolder(pod.job)
    folder.prepared_record()
    with pod.keeping_logs(folder, "publish"):
        outcome = pod.run("publish", "publishing")
    if pod.job.spec.evaluates and outcome.kind == "Succeeded":
        rewrite_the_report(pod.job)
    return outcome


def train(pod: Pod) -> Outcome:
    job, folder = pod.job, RunFolder(pod.job)
    record = folder.prepared_record()
    if result := folder.result():
        if damage := damage_to(folder, result.kind):
            raise folder.damaged(damage)
        # Every pod must decide alike, so what the evaluation still lacks is left to the first rank.
        if not (job.spec.evaluates or unanswered_samples(job.spec, result)):
            if pod.node == 0:
                rewrite_the_report(job, unless_final=True)
            warnings = folder.result_warnings()
            return Outcome(kind="Succeeded", result=result, report=stored_report(folder), warnings=warnings)
    check_prepared(folder, record)
    if pod.node == 0:
        folder.take_hold()
        folder.write("state/plan.json", PlanRecord.model_validate(job.plan and job.plan.to_json()))
    pod.serve()  # only now: the other pods let their ranks go once this one answers

    device_bytes = None
    with pod.keeping_logs(folder, f"attempt-{job.holder.attempt}", pod.node):
        if job.plan and job.plan.valid_for:  # before the download, which another plan's pods would repeat
            measured = pod.run_prepare("measure")
            if measured.device_bytes is None or not job.plan.valid_for.holds(measured.device_bytes):
                return measured
            device_bytes = measured.device_bytes
        pod.channel.hold_ranks_for("files", "peers")
        with pod.ranks("evaluation" if result else "training") as ranks:
            if record.facts.bytes_to_download or not folder.is_shared:
                fetched = pod.run("fetch", "agent.fetch")
                if fetched.kind != "Prepared":
                    return fetched
            pod.channel.provide("files")
            if not pod.supervisor.wait_for_peers():
                return Outcome(kind="Stopped")
            pod.channel.provide("peers")
            outcome = _evaluate(pod, folder, ranks) if result else _train(pod, folder, ranks)
        if not result and outcome.kind == "Succeeded" and job.spec.evaluates:
            outcome = _evaluate_after_training(pod, folder, outcome.report)
        return outcome.model_copy(update={"device_bytes": device_bytes})


Role = Callable[[Pod], Outcome]
ROLES: dict[str, Role] = {"check": check, "prepare": prepare, "train": train, "standby": standby, "publish": publish}


def _train(pod: Pod, folder: RunFolder, ranks: Children) -> Outcome:
    keeper = ReportKeeper(pod.job, pod.channel) if pod.node == 0 else None
    outcome = _train_beside_the_trackers(pod, ranks)
    if outcome.failure:
        outcome.failure = with_its_true_cause(outcome.failure, folder)
    if keeper:
        keeper.finish(outcome)
    return outcome


def _evaluate_after_training(pod: Pod, folder: RunFolder, last_report: Report | None) -> Outcome:
    """In new processes, which have the devices' whole memory, and load the delivered files as a server would."""
    if pod.supervisor.stop_requests:
        return Outcome(kind="Stopped", report=last_report)
    with pod.ranks("evaluation") as ranks:
        outcome = _evaluate(pod, folder, ranks)
    outcome.report = outcome.report or last_report
    return outcome


def _evaluate(pod: Pod, folder: RunFolder, ranks: Children) -> Outcome:
    outcome = _outcome_of(pod, ranks)
    if outcome.failure:
        outcome.failure = with_its_true_cause(outcome.failure, folder)
    elif outcome.kind == "Succeeded" and pod.node == 0:
        rewrite_the_report(pod.job)
    return outcome


def _outcome_of(pod: Pod, ranks: Children) -> Outcome:
    outcome = pod.supervisor.finish(ranks)
    outcome.report = pod.channel.report()
    return outcome


def _train_beside_the_trackers(pod: Pod, ranks: Children) -> Outcome:
    # In a process of their own, which nothing waits for, so that a tracker can neither slow nor crash training.
    trackers = None
    if pod.node == 0 and trackers_of(pod.job.spec):
        trackers = processes.start(pod.channel, "tracking", ["-m", "finetune_trainer.tracking"], {}, {})

    outcome = _outcome_of(pod, ranks)
    if trackers:
        with suppress(psutil.Error):
            if outcome.failure:
                pod.channel.write_outcome("attempt", outcome)
                trackers.wait(_TRACKERS_FLUSH_SECONDS)
        processes.kill(trackers)
    return outcome


def with_its_true_cause(failure: Failure, folder: RunFolder) -> Failure:
    """Blames the run folder if that is why the ranks failed. Each library words that in its own way, or not at all."""
    if folder.is_shared and failure.reason in _MAY_BE_THE_FOLDER:
        try:
            with suppress(OSError):
                check_prepared(folder, folder.prepared_record())
                folder.probe()
        except JobError as error:
            if error.reason in _OF_THE_FOLDER:
                return failure.model_copy(update={"reason": error.reason, "message": error.message})
    return failure
