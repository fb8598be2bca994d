"""Azure Blob Storage, through its SDK."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import requests
from azure.core import MatchConditions
from azure.core.exceptions import (
    ClientAuthenticationError,
    HttpResponseError,
    ServiceRequestError,
    ServiceResponseError,
)
from azure.identity import ClientSecretCredential, DefaultAzureCredential
from azure.storage.blob import ContainerClient, ContentSettings, LinearRetry

from finetune_api.spec.uris import Uri
from finetune_trainer.stores.base import FileInfo, OnBytes, join
from finetune_trainer.stores.buckets import CONNECTIONS, BucketStore, ca_bundle, content_type, fsspec_options, is_true
from finetune_trainer.stores.errors import AbsentError, RefusedError, causes, error_for_status

_BLOCK_BYTES = 4 * 2**20
_BLOCKS_AT_ONCE = 6  # each lies in memory, twice over as it arrives
_MOST_BLOCKS = 50_000  # of one blob
_RANGE_BYTES = 2**30  # the SDK queues a task for every block of a download at once


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except HttpResponseError as error:
        code = _code(error)
        if any(isinstance(cause, ServiceRequestError | ServiceResponseError) for cause in causes(error)):
            raise  # the login did not answer, which is no refusal
        if isinstance(error, ClientAuthenticationError) or code == "PublicAccessNotPermitted":
            raise RefusedError(code or error.message) from error
        if error.status_code:  # without its message, which quotes what was signed
            raise error_for_status(error.status_code, code or error.reason) from error
        raise


def _code(error: Any) -> str | None:
    return error.response.headers.get("x-ms-error-code") if error.response is not None else None


def _setting(name: str) -> Any:
    return fsspec_options("abfs", "az", "abfss").get(name) or os.environ.get(f"AZURE_STORAGE_{name.upper()}")


def _client_factory(container: str) -> Any:
    """The first of these that is set: a connection string, a key, a SAS token, a service principal, the pod's own."""
    if connection := _setting("connection_string"):
        return partial(ContainerClient.from_connection_string, connection, container)
    if not (account := _setting("account_name")):
        raise RefusedError("neither AZURE_STORAGE_CONNECTION_STRING nor AZURE_STORAGE_ACCOUNT_NAME is set")
    url = f"https://{_setting('account_host') or f'{account}.blob.core.windows.net'}"
    credential: Any = None
    if key := _setting("account_key"):
        credential = {"account_name": account, "account_key": key}
    elif token := _setting("sas_token"):
        url += f"?{token.removeprefix('?')}"
    elif client := _setting("client_id"):
        credential = ClientSecretCredential(_setting("tenant_id"), client, _setting("client_secret"))
    elif not is_true(_setting("anon")):
        credential = DefaultAzureCredential()
    return partial(ContainerClient, url, container, credential)


class AzureStore(BucketStore):
    translating_errors = staticmethod(_translated)

    def __init__(self, uri: Uri, retries: int) -> None:
        super().__init__(uri)
        session = requests.Session()
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS))
        try:
            self._new_client = partial(
                _client_factory(uri.container),
                session=session,
                connection_verify=ca_bundle(),
                connection_timeout=self.connect_seconds,
                read_timeout=self.read_seconds,
                retry_policy=LinearRetry(backoff=1, retry_total=retries, random_jitter_range=1),
                max_single_put_size=_BLOCK_BYTES,
                max_single_get_size=_BLOCK_BYTES,
                max_chunk_get_size=_BLOCK_BYTES,
            )
            self._client = self._new_client(max_block_size=_BLOCK_BYTES)
        except ValueError as error:  # a malformed connection string, or half of a service principal
            raise RefusedError(error) from error

    def remove(self, name: str) -> None:
        """With a hierarchical namespace (Data Lake) a folder outlives its files, and goes only once it is empty."""
        was_a_file = self.info(name) is not None
        super().remove(name)
        if not was_a_file:
            for folder in sorted(self._folders(name), reverse=True):  # each before its parent
                with suppress(AbsentError):
                    self._delete_folder(folder)

    def _folders(self, name: str) -> list[str]:
        """The keys of those in it, and its own."""
        found = []
        with suppress(AbsentError, RefusedError), _translated():  # a right to folder/* does not cover "folder"
            blobs = self._client.list_blobs(self._prefix(name) or None, include=["metadata"])
            found += [blob.name for blob in blobs if _info(blob) is None]
            if (key := join(self._root, name)) and self._head(key) is None:
                found.append(key)
        return found

    @_translated()
    def _delete_folder(self, key: str) -> None:
        try:
            self._client.delete_blob(key)
        except HttpResponseError as error:
            if _code(error) not in ("DirectoryIsNotEmpty", "DirectoryNotEmpty"):  # another pod has just written there
                raise

    def _get(self, key: str) -> bytes:
        return bytes(self._client.download_blob(key).readall())

    def _put(self, key: str, data: bytes) -> None:
        self._client.upload_blob(key, data, overwrite=True, content_settings=ContentSettings(content_type(key)))

    def _put_if_absent(self, key: str, data: bytes) -> bool:
        # In one request: two writers' blocks would have the same names, and mix.
        client = self._new_client(max_single_put_size=len(data))
        try:
            client.upload_blob(key, data, overwrite=False, content_settings=ContentSettings(content_type(key)))
        except HttpResponseError as error:
            if _code(error) not in ("BlobAlreadyExists", "ConditionNotMet"):
                raise
            return False
        return True

    def _head(self, key: str) -> FileInfo | None:
        return _info(self._client.get_blob_client(key).get_blob_properties())

    def _children(self, prefix: str) -> list[str]:
        return [each.name for each in self._client.walk_blobs(prefix or None)]

    def _objects(self, prefix: str) -> Iterator[tuple[str, FileInfo]]:
        for blob in self._client.list_blobs(prefix or None, include=["metadata"]):
            if info := _info(blob):
                yield blob.name, info

    def _delete(self, key: str) -> None:
        self._client.delete_blob(key)

    def _upload(self, local: Path, key: str, on_bytes: OnBytes) -> None:
        size = local.stat().st_size
        # The SDK streams a block of more than 4 MiB, so larger ones take no more memory.
        client = self._new_client(max_block_size=max(_BLOCK_BYTES, math.ceil(size / _MOST_BLOCKS)))
        with local.open("rb") as file:
            client.upload_blob(
                key,
                file,
                length=size,
                overwrite=True,
                content_settings=ContentSettings(content_type(key)),
                max_concurrency=_BLOCKS_AT_ONCE,
                progress_hook=lambda moved, _: on_bytes(moved),
            )

    def _download(self, key: str, local: Path, on_bytes: OnBytes) -> None:
        blob = self._client.get_blob_client(key)
        properties = blob.get_blob_properties()
        with local.open("wb") as file:
            for start in range(0, properties.size, _RANGE_BYTES):
                file.seek(start)
                blob.download_blob(
                    start,
                    _RANGE_BYTES,
                    etag=properties.etag,
                    match_condition=MatchConditions.IfNotModified,
                    max_concurrency=_BLOCKS_AT_ONCE,
                    progress_hook=lambda moved, _, start=start: on_bytes(start + moved),
                ).readinto(file)


def _info(blob: Any) -> FileInfo | None:
    """None for a folder, which is an empty blob with a mark where the account has a hierarchical namespace."""
    metadata = {name.lower(): value for name, value in (blob.metadata or {}).items()}
    if metadata.get("is_directory", metadata.get("hdi_isfolder")) == "true":
        return None
    return FileInfo(blob.size, blob.etag.strip('"'))


STORE = AzureStore
