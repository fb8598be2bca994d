"""Rides out a remote store's absence, and puts what it will not get over into the user's terms.

Each client repeats a single request by itself, so that one failed part does not restart a file. This repeats the whole
call for as long as an outage may last, and tells the agent that the wait is no stall.
"""

import errno
import logging
import threading
import time
from collections.abc import Callable
from functools import cache
from operator import methodcaller
from typing import Any, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from finetune_api.reasons import JobError, Reason
from finetune_api.spec.uris import parse_uri, unsigned
from finetune_trainer.runtime import activity
from finetune_trainer.stores import errors
from finetune_trainer.stores.base import Store

logger = logging.getLogger(__name__)

T = TypeVar("T")
_IF_ABSENT = {"output": Reason.OUTPUT_NOT_WRITABLE, "dataset": Reason.DATASET_NOT_FOUND, "grpo": Reason.INVALID_REWARD}
_LONGEST_PAUSE_SECONDS = 10


class RetryingStore:
    """A Store's proxy that connects on first use, retries for `patience_seconds`, and fails with a JobError."""

    def __init__(self, connect: Callable[[], Store], field: str, uri: str, patience_seconds: float) -> None:
        self._connect, self._field, self._uri = connect, field, uri
        self._patience_seconds = patience_seconds
        self._connected: Store | None = None
        self._connecting = threading.Lock()

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        if not hasattr(Store, operation):
            raise AttributeError(operation)
        return lambda *arguments, **options: self._try(methodcaller(operation, *arguments, **options))

    def _try(self, call: Callable[[Store], T]) -> T:
        first_failure = cache(time.monotonic)  # patience starts there, since a transfer may run long before it fails
        retrying = Retrying(
            retry=retry_if_exception_type((errors.UnreachableError, errors.FailingError)),
            wait=wait_exponential(max=_LONGEST_PAUSE_SECONDS),
            stop=lambda _: first_failure() + self._patience_seconds <= time.monotonic(),
            before_sleep=self._announce_retry,
            reraise=True,
        )
        try:
            return retrying(lambda: self._try_once(call))
        except errors.StoreError as error:
            failure = self._job_error(error)
        raise failure  # with no cause, since a traceback would show the client's signed URL

    def _try_once(self, call: Callable[[Store], T]) -> T:
        try:
            with self._connecting:
                self._connected = self._connected or self._connect()
            return call(self._connected)
        except Exception as error:
            if isinstance(error, errors.StoreError | JobError) or _is_about_a_local_file(error):
                raise
            raise errors.error_for_connection(error) from error

    def _announce_retry(self, state: RetryCallState) -> None:
        failure, pause = state.outcome and state.outcome.exception(), state.upcoming_sleep
        logger.warning(f"{unsigned(self._uri)} is unavailable ({failure}); trying again in {pause:g} s.")
        activity.waiting()

    def _job_error(self, failure: errors.StoreError) -> JobError:
        store = parse_uri(self._uri).store
        secret = store and store.secret and f"secrets.{store.secret}"
        reason = Reason.STORE_UNAVAILABLE
        match failure:
            case errors.RefusedError():
                reason, finding = Reason.ACCESS_DENIED, "is refused"
                cure = f"Set {secret}, or give its identity access." if secret else "Use a public or a signed URL."
            case errors.AbsentError():
                reason = _IF_ABSENT.get(self._field.partition(".")[0], Reason.MODEL_NOT_FOUND)
                finding, cure = "is not there", "Check its name, and that the bucket exists."
            case errors.FullError():
                reason, finding, cure = Reason.DISK_FULL, "is full", "Free some room, or raise its quota."
            case errors.UntrustedError():
                finding, cure = "is not trusted", "Check its host name, or add its authority to the chart's caBundle."
            case errors.FailingError():
                finding, cure = "answers with an error", "Check the store's health and its endpoint, then try again."
            case _:
                finding, cure = "does not answer", "Check its endpoint, and that the pods have a route to it."
        return JobError(reason, f"{self._field}: {unsigned(self._uri)} {finding} ({failure}). {cure}")


def _is_about_a_local_file(error: Exception) -> bool:
    """A socket's errors are OSErrors too, but name no file."""
    return isinstance(error, OSError) and (bool(error.filename) or error.errno in (errno.ENOSPC, errno.EDQUOT))
