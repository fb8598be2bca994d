"""Rides out a remote store's absence, and puts what it will not get over into the user's terms."""

import errno
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from finetune_api.reasons import JobError, Reason, gist
from finetune_api.uris import parse_uri
from finetune_trainer.storage import activity
from finetune_trainer.storage.stores.base import FileInfo, OnBytes, Store

T = TypeVar("T")
_SECRETS = {"s3": "secrets.s3", "gs": "secrets.gcs", "az": "secrets.azure", "yt": "secrets.ytsaurus"}
# The clients share no class for this, only their servers' words.
_REFUSED = (
    r"NoCredentialsError|PartialCredentials|CredentialsError|RefreshError|ClientAuthenticationError|Forbidden"
    r"|Authenti?cationFailed|AuthorizationFailure|AuthorizationPermissionMismatch|Anonymous caller|Invalid Credentials"
    r"|Must provide either a connection_string|Connection string (is either blank|missing)"
)
_FULL = r"XMinioStorageFull|QuotaExceeded|is over .* limit|violates .* limit"


class RetryingStore(Store):
    def __init__(self, connect: Callable[[], Store], field: str, uri: str, patience_seconds: float) -> None:
        self._connect, self._field, self._uri = connect, field, uri
        self._patience_seconds = patience_seconds
        self._connected: Store | None = None

    def read(self, name: str) -> bytes | None:
        return self._try(lambda store: store.read(name))

    def write(self, name: str, data: bytes) -> None:
        self._try(lambda store: store.write(name, data))

    def create(self, name: str, data: bytes) -> None:
        self._try(lambda store: store.create(name, data))

    def info(self, name: str) -> FileInfo | None:
        return self._try(lambda store: store.info(name))

    def entries(self, folder: str) -> list[str]:
        return self._try(lambda store: store.entries(folder))

    def files(self, folder: str) -> dict[str, FileInfo]:
        return self._try(lambda store: store.files(folder))

    def remove(self, name: str) -> None:
        self._try(lambda store: store.remove(name))

    def upload(self, local: Path, name: str, on_bytes: OnBytes) -> None:
        self._try(lambda store: store.upload(local, name, on_bytes))

    def download(self, name: str, local: Path, on_bytes: OnBytes) -> None:
        self._try(lambda store: store.download(name, local, on_bytes))

    def _try(self, call: Callable[[Store], T]) -> T:
        first_failure, pause = None, 1.0
        while True:
            try:
                self._connected = self._connected or self._connect()
                return call(self._connected)
            except Exception as error:
                if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise  # this machine's disk
                cause = " ".join(f"{type(error).__name__}: {error}".split())
                self._raise_if_lasting(error, cause)
                first_failure = first_failure or time.monotonic()
                if time.monotonic() - first_failure >= self._patience_seconds:
                    cure = "Check its endpoint, and that the pods have a route to it."
                    raise self._error(Reason.STORE_UNAVAILABLE, "does not answer", cause, cure) from error
                print(f"{self._uri} does not answer; trying again in {pause:.0f} s. {gist(cause, 300)}", flush=True)
                activity.waiting()
                time.sleep(pause)
                pause = min(10, pause * 2)

    def _raise_if_lasting(self, error: Exception, cause: str) -> None:
        if isinstance(error, PermissionError) or re.search(_REFUSED, cause):
            secret = _SECRETS.get(parse_uri(self._uri).scheme)
            cure = f"Set {secret}, or give its identity access." if secret else "Use a public or a signed URL."
            raise self._error(Reason.ACCESS_DENIED, "is refused", cause, cure) from error
        if re.search(_FULL, cause):
            raise self._error(Reason.DISK_FULL, "is full", cause, "Free some room, or raise its quota.") from error
        if isinstance(error, FileNotFoundError) or re.search(r"NoSuchBucket|ContainerNotFound", cause):
            reasons = {"output": Reason.OUTPUT_NOT_WRITABLE, "dataset": Reason.DATASET_NOT_FOUND}
            reason = reasons.get(self._field.partition(".")[0], Reason.MODEL_NOT_FOUND)
            raise self._error(reason, "is not there", cause, "Check its name, and that the bucket exists.") from error

    def _error(self, reason: Reason, finding: str, cause: str, cure: str) -> JobError:
        return JobError(reason, f"{self._field}: {self._uri} {finding} ({gist(cause, 300)}). {cure}")
