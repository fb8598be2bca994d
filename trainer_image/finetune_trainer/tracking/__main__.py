"""Follows metrics.jsonl beside rank 0, and passes it on. Whatever it misses, the publish pod sends."""

import logging
import threading
import time
from contextlib import suppress

from tenacity import RetryCallState, Retrying, wait_fixed

from finetune_trainer.run.folder import METRICS, RunFolder
from finetune_trainer.run.progress import parse_metrics
from finetune_trainer.runtime.channel import AgentChannel
from finetune_trainer.tracking import Connect, trackers_of
from finetune_trainer.tracking.base import Tracker

logger = logging.getLogger("finetune_trainer.tracking")

_SEND_SECONDS = 1
_RETRY_SECONDS = 15


def _feed(channel: AgentChannel, name: str, connect: Connect) -> None:
    job = channel.job()
    folder = RunFolder(job)
    record, tracker = folder.prepared_record(), None

    def warn_once(state: RetryCallState) -> None:
        if state.attempt_number == 1 and state.outcome:
            error = state.outcome.exception()
            logger.warning(f"{name} cannot be reached, and is tried again while training goes on: {error}")

    # On any error and with no end, since none may reach training.
    for attempt in Retrying(wait=wait_fixed(_RETRY_SECONDS), before_sleep=warn_once):
        with attempt:
            tracker = tracker or connect(job, record)
            _follow(channel, folder, tracker)
            tracker.finish("FAILED")


def _follow(channel: AgentChannel, folder: RunFolder, tracker: Tracker) -> None:
    """Returns once the attempt has failed."""
    offset, has_failed = 0, False
    while not has_failed:
        has_failed = channel.outcome("attempt") is not None
        # The first report comes after the lines of lost steps were dropped, so from then on the file only grows.
        if channel.report():
            with suppress(FileNotFoundError), (folder.local / METRICS).open("rb") as file:
                file.seek(offset)
                whole_lines = file.read().rpartition(b"\n")[0]
                if whole_lines:
                    tracker.send(parse_metrics(whole_lines))
                    offset += len(whole_lines) + 1
        time.sleep(0 if has_failed else _SEND_SECONDS)


def main() -> None:
    channel = AgentChannel.join("tracking")
    feeds = [threading.Thread(target=_feed, args=(channel, *each)) for each in trackers_of(channel.job().spec).items()]
    for feed in feeds:
        feed.start()
    for feed in feeds:
        feed.join()


if __name__ == "__main__":
    main()
