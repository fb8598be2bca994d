"""Waits out the Hub's rate limit, which counts requests in windows of five minutes.

huggingface_hub does that for a file's download alone, so the wait is put into the HTTP client that all its calls share.
"""

import logging
import time
from functools import partial
from http import HTTPStatus
from typing import Any, NoReturn

import httpx2
from huggingface_hub import get_session, set_client_factory
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]
from tenacity import RetryCallState, Retrying, retry_if_result

from finetune_trainer.runtime import activity

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 660  # two windows, since a job's other pods may use up the next one
_DEFAULT_WAIT_SECONDS = 60


class RateLimitError(Exception):
    """The limit outlasts our patience. It is no HTTP error, so that huggingface_hub does not begin the wait again."""


class _RetryingClient(httpx2.Client):
    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        can_be_repeated = isinstance(request.stream, httpx2.ByteStream)
        retrying = Retrying(
            retry=retry_if_result(lambda each: can_be_repeated and each.status_code == HTTPStatus.TOO_MANY_REQUESTS),
            wait=_seconds_to_wait,
            stop=lambda state: state.idle_for + state.upcoming_sleep > PATIENCE_SECONDS,
            sleep=_sleep,
            retry_error_callback=_give_up,
        )
        return retrying(super().send, request, **options)


def wait_out_rate_limits() -> None:
    """Replaces huggingface_hub's client for the whole process, so no request may be under way."""
    stock = get_session()
    settings = {name: getattr(stock, name) for name in ("event_hooks", "follow_redirects", "timeout")}
    set_client_factory(partial(_RetryingClient, **settings))


def _seconds_to_wait(state: RetryCallState) -> int:
    """Closes the refused response, and returns one second more than it asks for, since the Hub rounds."""
    assert state.outcome
    response: httpx2.Response = state.outcome.result()
    response.close()
    if (window := parse_ratelimit_headers(response.headers)) and window.remaining == 0:
        return window.reset_in_seconds + 1
    told = response.headers.get("Retry-After", "")
    return int(told) + 1 if told.isdecimal() else _DEFAULT_WAIT_SECONDS


def _sleep(seconds: float) -> None:
    logger.warning(f"The Hub's rate limit is reached; trying again in {seconds:.0f} s.")
    for _ in range(int(seconds)):
        activity.waiting()
        time.sleep(1)


def _give_up(state: RetryCallState) -> NoReturn:
    raise RateLimitError(f"it asks for a wait of {state.idle_for + state.upcoming_sleep:.0f} s or more")
