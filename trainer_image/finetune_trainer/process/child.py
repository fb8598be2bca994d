"""The frame around each process that the agent starts."""

import logging
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from finetune_api.reasons import JobError
from finetune_api.status.reports import Outcome
from finetune_trainer.process.diagnosis import failure_of, printable
from finetune_trainer.runtime import activity, stopping
from finetune_trainer.runtime.channel import AgentChannel, log_to_stdout

logger = logging.getLogger(__name__)


def run_as_child(
    process: str,
    work: Callable[[AgentChannel], Outcome],
    *,
    rank: int | None = None,
    before_leaving: Callable[[], None] = lambda: None,
) -> NoReturn:
    channel = AgentChannel.join(process)
    log_to_stdout()
    activity.watch(channel.show_transfer)
    activity.watch_calls(channel.show_call)
    if rank is None:
        stopping.heed(channel, process)
    try:
        outcome = work(channel)
    except stopping.Stopped:
        outcome = Outcome(kind="Stopped")
    except Exception as error:
        if isinstance(error, JobError):
            channel.write_known_fault(process, printable(error.message))
        else:
            logger.error(printable(traceback.format_exc()))
        outcome = Outcome(kind="Failed", failure=failure_of(error, rank))
    sys.stdout.flush()
    channel.write_outcome(process, outcome)
    if outcome.kind != "Failed":
        with suppress(Exception):
            before_leaving()
    os._exit(outcome.kind == "Failed")  # a process group's destructor waits for peers that may be gone
