"""Waits out the Hub's rate limit, which counts requests in windows of five minutes.

huggingface_hub does that for a file's download alone, so the wait is put into the HTTP client that all its calls share.
"""

import logging
import time
from functools import partial
from http import HTTPStatus
from typing import Any

import httpx2
from huggingface_hub import get_session, set_client_factory
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

from finetune_trainer.runtime import activity

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 660  # two windows, since a job's other pods may use up the next one
_UNTOLD_WAIT_SECONDS = 60


class RateLimitError(Exception):
    """The limit outlasts our patience. It is no HTTP error, so that huggingface_hub does not begin the wait again."""


class _PatientClient(httpx2.Client):
    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        waited, can_be_repeated = 0, isinstance(request.stream, httpx2.ByteStream)
        while True:
            response = super().send(request, **options)
            if response.status_code != HTTPStatus.TOO_MANY_REQUESTS or not can_be_repeated:
                return response
            response.close()
            seconds = _seconds_to_wait(response)
            if waited + seconds > PATIENCE_SECONDS:
                raise RateLimitError(f"it asks for a wait of {waited + seconds} s or more")
            logger.warning(f"The Hub's rate limit is reached; trying again in {seconds} s.")
            for _ in range(seconds):
                activity.waiting()
                time.sleep(1)
            waited += seconds


def wait_out_rate_limits() -> None:
    """Replaces huggingface_hub's client for the whole process, so no request may be under way."""
    stock = get_session()
    settings = {name: getattr(stock, name) for name in ("event_hooks", "follow_redirects", "timeout")}
    set_client_factory(partial(_PatientClient, **settings))


def _seconds_to_wait(response: httpx2.Response) -> int:
    """One more than the Hub says, since it rounds."""
    if (window := parse_ratelimit_headers(response.headers)) and window.remaining == 0:
        return window.reset_in_seconds + 1
    told = response.headers.get("Retry-After", "")
    return int(told) + 1 if told.isdecimal() else _UNTOLD_WAIT_SECONDS
