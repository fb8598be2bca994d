"""Google Cloud Storage, through its SDK."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import google.auth
from google.api_core import exceptions
from google.auth import exceptions as auth_exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage
from google.cloud.storage.retry import DEFAULT_RETRY
from tqdm.utils import CallbackIOWrapper

from finetune_api.spec.uris import Uri
from finetune_trainer.patches.storage_clients import set_gcs_ca_bundle
from finetune_trainer.stores.base import FileInfo, OnBytes
from finetune_trainer.stores.buckets import BucketStore, ca_bundle, content_type, fsspec_options
from finetune_trainer.stores.errors import RefusedError, causes, error_for_status

_CHUNK_BYTES = 16 * 2**20  # of an upload, which may have any number of them
_SECONDS_FOR_A_RETRY = 5  # the SDK limits retries by their time, not their number


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        for cause in causes(error):  # the SDK wraps the last of its retries
            if isinstance(cause, exceptions.GoogleAPICallError) and cause.code:
                raise error_for_status(int(cause.code), cause.message) from error
        is_passing = any(isinstance(cause, auth_exceptions.TransportError) for cause in causes(error))
        if isinstance(error, auth_exceptions.GoogleAuthError) and not (error.retryable or is_passing):
            raise RefusedError(error.args[0]) from error
        raise


def _credentials() -> Any:
    """A key file or the pod's identity. With neither, public buckets can still be read."""
    if "STORAGE_EMULATOR_HOST" in os.environ:
        return AnonymousCredentials()
    try:
        return google.auth.default(storage.Client.SCOPE)[0]
    except auth_exceptions.DefaultCredentialsError:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise
        return AnonymousCredentials()


class GcsStore(BucketStore):
    translating_errors = staticmethod(_translated)

    @_translated()
    def __init__(self, uri: Uri, retries: int) -> None:
        super().__init__(uri)
        # Otherwise each client asks for the bucket's location in the background, to label traces.
        os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        options = fsspec_options("gs", "gcs")
        endpoint = options.get("endpoint_url") or os.environ.get("STORAGE_EMULATOR_HOST")
        if endpoint and "://" not in endpoint:
            endpoint = f"http://{endpoint}"
        client = storage.Client(project=None, credentials=_credentials(), client_options={"api_endpoint": endpoint})
        set_gcs_ca_bundle(client, ca_bundle())
        payer = options.get("requester_pays")
        self._bucket = client.bucket(uri.container, options.get("project") if payer is True else payer or None)
        self._limits = {
            "timeout": (self.connect_seconds, self.read_seconds),
            "retry": DEFAULT_RETRY.with_timeout(retries * _SECONDS_FOR_A_RETRY) if retries else None,
        }

    def _get(self, key: str) -> bytes:
        return bytes(self._bucket.blob(key).download_as_bytes(**self._limits))

    def _put(self, key: str, data: bytes) -> None:
        self._bucket.blob(key, _CHUNK_BYTES).upload_from_string(data, content_type(key), **self._limits)

    def _put_if_absent(self, key: str, data: bytes) -> bool:
        try:
            self._bucket.blob(key).upload_from_string(data, content_type(key), if_generation_match=0, **self._limits)
        except exceptions.PreconditionFailed:
            return False
        return True

    def _head(self, key: str) -> FileInfo | None:
        blob = self._bucket.get_blob(key, **self._limits)
        return _info(blob) if blob else None

    def _children(self, prefix: str) -> list[str]:
        listing = self._bucket.list_blobs(prefix=prefix, delimiter="/", **self._limits)
        return [blob.name for blob in listing] + list(listing.prefixes)  # which fill as the pages are read

    def _objects(self, prefix: str) -> Iterator[tuple[str, FileInfo]]:
        for blob in self._bucket.list_blobs(prefix=prefix, **self._limits):
            yield blob.name, _info(blob)

    def _delete(self, key: str) -> None:
        self._bucket.delete_blob(key, **self._limits)

    def _upload(self, local: Path, key: str, on_bytes: OnBytes) -> None:
        with local.open("rb") as file:
            metered = CallbackIOWrapper(lambda _: on_bytes(file.tell()), file, "read")  # the SDK reports no progress
            self._bucket.blob(key, _CHUNK_BYTES).upload_from_file(
                metered, size=local.stat().st_size, content_type=content_type(key), **self._limits
            )

    def _download(self, key: str, local: Path, on_bytes: OnBytes) -> None:
        with local.open("wb") as file:
            metered = CallbackIOWrapper(lambda _: on_bytes(file.tell()), file, "write")
            self._bucket.blob(key).download_to_file(metered, **self._limits)


def _info(blob: Any) -> FileInfo:
    """A composed object has no MD5."""
    return FileInfo(blob.size, blob.md5_hash or blob.crc32c or blob.etag or "")


STORE = GcsStore
