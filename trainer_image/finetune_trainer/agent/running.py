"""Sets the agent up around one role, and reports how that ended, even if the agent itself hangs."""

import logging
import os
import signal
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from finetune_api.base import Json
from finetune_api.reasons import JobError
from finetune_api.status.reports import Failure, Outcome
from finetune_trainer.agent.logs import Logs
from finetune_trainer.agent.pod_environment import take_node_rank, trust_the_ca_bundle
from finetune_trainer.agent.processes import kill_descendants
from finetune_trainer.agent.roles import Pod, Role
from finetune_trainer.agent.supervisor import Supervisor
from finetune_trainer.process.diagnosis import failure_of
from finetune_trainer.runtime import activity
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.runtime.redaction import SecretFilter

logger = logging.getLogger(__name__)

_FREE_TEXT = ("message", "logTail", "prompt", "before", "after")


def run_role(
    role: Role, config: Path, state: Path, *, port: int, report: Callable[[Json], None]
) -> tuple[Outcome, bool]:
    """Hands `report` the outcome with no secret in it. Returns the outcome, and whether the agent was asked to stop."""
    os.umask(0o002)
    secrets = SecretFilter(os.environ)

    def leave(outcome: Outcome) -> Outcome:
        report(_without_secrets(outcome.to_json(), secrets))
        return outcome

    try:
        channel = AgentChannel(Path(tempfile.mkdtemp(dir=state)), config, os.getpid())
        job, logs = channel.job(), Logs(channel, secrets)
        trust_the_ca_bundle(config, state)
        node = min(take_node_rank(), max(0, len(job.peers) - 1))
        supervisor = Supervisor(job, channel, logs, node)

        def stop(number: int, _: object) -> None:
            supervisor.abort = number == signal.SIGINT and supervisor.stop_requests > 0  # a second Ctrl-C
            supervisor.stop_requests += 1

        def give_up(failure: Failure) -> None:
            """Runs in the watchdog's thread. It prints nothing, since the output may be what hangs."""
            try:
                kill_descendants(psutil.Process())
                leave(Outcome(kind="Failed", failure=failure, report=channel.report()))
            finally:
                os._exit(1)

        activity.watch(lambda _: supervisor.watchdog.feed())
        supervisor.watchdog.start(give_up)
        signal.signal(signal.SIGTERM, stop)
        signal.signal(signal.SIGINT, stop)
        outcome = role(Pod(job, channel, logs, supervisor, node, port))
    except Exception as error:
        if not isinstance(error, JobError):
            logger.error(secrets.text(traceback.format_exc()))
        return leave(Outcome(kind="Failed", failure=failure_of(error, None))), False
    return leave(outcome), supervisor.stop_requests > 0


def _without_secrets(value: Any, secrets: SecretFilter) -> Any:
    """Blanks free text alone, since a secret may well equal a reason or a part of a URI."""
    if isinstance(value, list):
        return [_without_secrets(item, secrets) for item in value]
    if isinstance(value, dict):
        return {
            key: secrets.text(item) if key in _FREE_TEXT else _without_secrets(item, secrets)
            for key, item in value.items()
        }
    return value
