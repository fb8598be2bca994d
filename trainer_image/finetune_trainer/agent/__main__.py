"""Each pod's first process. It ends by leaving the outcome as the container's termination message."""

import argparse
import logging
import signal
import sys
from pathlib import Path

from finetune_api.base import Json
from finetune_api.protocol import job_file
from finetune_trainer.agent.roles import ROLES
from finetune_trainer.agent.running import run_role
from finetune_trainer.agent.termination import termination_message
from finetune_trainer.runtime.channel import log_to_stdout
from finetune_trainer.runtime.files import write_atomically
from finetune_trainer.runtime.redaction import blanked

logger = logging.getLogger("finetune_trainer.agent")

_STOPPED = 128 + signal.SIGTERM


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=ROLES)
    parser.add_argument("--config", type=Path, default=job_file.CONFIG_DIR)
    parser.add_argument("--state", type=Path, default=job_file.STATE_DIR)
    parser.add_argument("--termination-log", type=Path, default="/dev/termination-log")
    parser.add_argument("--port", type=int, default=job_file.AGENT_PORT, help="0 serves nothing")
    options = parser.parse_args()
    log_to_stdout()
    for number in (signal.SIGTERM, signal.SIGINT):  # a first process has no default handlers
        signal.signal(number, lambda *_: sys.exit(_STOPPED))

    # A StatefulSet restarts a container that has ended, but a process group cannot take a member back.
    marker, kept = options.state / "started", options.state / "outcome.json"
    if kept.exists():
        options.termination_log.write_bytes(kept.read_bytes())
        return 1
    if marker.exists():
        logger.info("This pod's trainer was killed. Waiting for the operator, so that Kubernetes keeps the cause.")
        while True:
            signal.pause()
    marker.touch()

    def report(outcome: Json) -> None:
        message = termination_message(outcome)
        options.termination_log.write_text(message, encoding="utf-8")
        write_atomically(kept, message, durable=False)

    outcome, was_stopped = run_role(
        ROLES[options.role], options.config, options.state, port=options.port, report=report
    )
    if outcome.failure:
        logger.error(blanked(outcome.failure.message))
    return _STOPPED if was_stopped or outcome.kind == "Stopped" else int(outcome.kind in ("Failed", "Measured"))


if __name__ == "__main__":
    sys.exit(main())
