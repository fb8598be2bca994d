"""Each pod's first process. It ends by leaving the outcome as the container's termination message."""

import argparse
import json
import logging
import os
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import psutil

from finetune_api.protocol import job_file
from finetune_api.reasons import JobError
from finetune_api.status.reports import Failure, Outcome
from finetune_trainer.agent import roles
from finetune_trainer.agent.logs import Logs
from finetune_trainer.agent.pod_environment import take_node_rank, trust_the_ca_bundle
from finetune_trainer.agent.processes import kill_descendants
from finetune_trainer.agent.redaction import Redactor
from finetune_trainer.agent.supervisor import Supervisor
from finetune_trainer.agent.termination import termination_message
from finetune_trainer.process.diagnosis import failure_of
from finetune_trainer.runtime import activity
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.files import write_atomically
from finetune_trainer.runtime.log_setup import log_to_stdout

logger = logging.getLogger("finetune_trainer.agent")

_ROLES = {
    role.__name__: role
    for role in (roles.prepare, roles.train, roles.standby, roles.publish, roles.preview, roles.survey)
} | {"devices": lambda pod: pod.run("devices", "prepare.device_check")}
_STOPPED = 128 + signal.SIGTERM
_KEPT_OUTCOME = "outcome.json"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=_ROLES)
    parser.add_argument("--config", type=Path, default=job_file.CONFIG_DIR)
    parser.add_argument("--state", type=Path, default=job_file.STATE_DIR)
    parser.add_argument("--termination-log", type=Path, default="/dev/termination-log")
    parser.add_argument("--whole-outcome", type=Path, help="also write the outcome here, uncut")
    parser.add_argument("--port", type=int, default=job_file.AGENT_PORT, help="0 serves nothing")
    options = parser.parse_args()
    log_to_stdout()
    os.umask(0o002)
    for number in (signal.SIGTERM, signal.SIGINT):  # a first process has no default handlers
        signal.signal(number, lambda *_: sys.exit(_STOPPED))

    # A StatefulSet restarts a container that has ended, but a process group cannot take a member back.
    marker, kept = options.state / "started", options.state / _KEPT_OUTCOME
    if kept.exists():
        options.termination_log.write_bytes(kept.read_bytes())
        return 1
    if marker.exists():
        logger.info("This pod's trainer was killed. Waiting for the operator, so that Kubernetes keeps the cause.")
        while True:
            signal.pause()
    marker.touch()

    redactor = Redactor(os.environ)
    outcome, was_stopped = _work(options, redactor)
    _leave(outcome, options, redactor)
    if outcome.failure and not options.whole_outcome:  # whoever asks for that shows the failure
        logger.error(redactor.text(outcome.failure.message))
    return _STOPPED if was_stopped or outcome.kind == "Stopped" else int(outcome.kind in ("Failed", "Measured"))


def _leave(outcome: Outcome, options: argparse.Namespace, redactor: Redactor) -> None:
    whole = redactor.document(outcome.to_json())
    if options.whole_outcome:
        options.whole_outcome.write_text(json.dumps(whole))
    message = termination_message(whole)
    options.termination_log.write_text(message, encoding="utf-8")
    write_atomically(options.state / _KEPT_OUTCOME, message, durable=False)


def _work(options: argparse.Namespace, redactor: Redactor) -> tuple[Outcome, bool]:
    try:
        channel = AgentChannel(Path(tempfile.mkdtemp(dir=options.state)), options.config, os.getpid())
        job, logs = channel.job(), Logs(channel, redactor)
        trust_the_ca_bundle(options.config, options.state)
        node = min(take_node_rank(), max(0, len(job.peers) - 1))
        supervisor = Supervisor(job, channel, logs, node)

        def stop(number: int, _: object) -> None:
            supervisor.abort = number == signal.SIGINT and supervisor.stop_requests > 0  # a second Ctrl-C
            supervisor.stop_requests += 1

        def give_up(failure: Failure) -> None:
            """From another thread. It prints nothing, since the output may be what hangs."""
            try:
                kill_descendants(psutil.Process())
                _leave(Outcome(kind="Failed", failure=failure, report=channel.report()), options, redactor)
            finally:
                os._exit(1)

        activity.watch(lambda _: supervisor.watchdog.feed())
        supervisor.watchdog.start(give_up)
        signal.signal(signal.SIGTERM, stop)
        signal.signal(signal.SIGINT, stop)
        outcome = _ROLES[options.role](roles.Pod(job, channel, logs, supervisor, node, options.port))
    except Exception as error:
        if not isinstance(error, JobError):
            logger.error(redactor.text(traceback.format_exc()))
        return Outcome(kind="Failed", failure=failure_of(error, None)), False
    return outcome, supervisor.stop_requests > 0


if __name__ == "__main__":
    sys.exit(main())
