"""Amazon S3 and the servers that speak its protocol, through boto3."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import boto3
from boto3.s3.transfer import TransferConfig
from botocore import UNSIGNED, exceptions
from botocore.config import Config

from finetune_api.spec.uris import Uri
from finetune_trainer.stores.base import FileInfo, OnBytes
from finetune_trainer.stores.buckets import (
    CONNECTIONS,
    PARTS_AT_ONCE,
    BucketStore,
    content_type,
    fsspec_options,
    is_true,
)
from finetune_trainer.stores.errors import FailingError, FullError, RefusedError, StoreError, error_for_status

# Parts stream from and to the file, and boto3 enlarges them to stay within S3's 10,000.
TRANSFERS = TransferConfig(
    multipart_threshold=2**24,
    multipart_chunksize=2**24,
    max_concurrency=PARTS_AT_ONCE,
    max_io_queue=32,
    preferred_transfer_client="classic",
)
_AMAZONS_DOMAINS = (".amazonaws.com", ".amazonaws.com.cn")
_CHECKSUM_SETTINGS = ("request_checksum_calculation", "response_checksum_validation")
# The codes whose status, mostly 400, does not tell their kind.
_KINDS: dict[str, type[StoreError]] = {
    **dict.fromkeys(("ExpiredToken", "InvalidToken", "TokenRefreshRequired", "InvalidSecurity"), RefusedError),
    **dict.fromkeys(("ExpiredTokenException", "InvalidIdentityToken"), RefusedError),  # from STS
    **dict.fromkeys(("QuotaExceeded", "XMinioAdminBucketQuotaExceeded"), FullError),
    "NoSuchUpload": FailingError,  # it was completed, and the answer was lost
}


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except boto3.exceptions.S3UploadFailedError as error:
        raise _error_for(error.__context__) from error
    except exceptions.ClientError as error:
        raise _error_for(error) from error
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError, exceptions.ProfileNotFound) as error:
        raise RefusedError(error) from error
    except exceptions.HTTPClientError as error:
        if type(error.kwargs.get("error")) is ValueError:  # from http.client, which quotes the header
            raise RefusedError("a key or a token holds a line break") from error
        raise


def _error_for(error: Any) -> StoreError:
    status, code, message = _answer(error)
    detail = message if code == str(status) else f"{code}: {message}"  # the answer to a HEAD has no code
    return _KINDS[code](f"{status} {detail}") if code in _KINDS else error_for_status(status, detail)


def _answer(error: Any) -> tuple[int, str, str]:
    body = error.response.get("Error", {})
    return error.response["ResponseMetadata"].get("HTTPStatusCode", 0), body.get("Code", ""), body.get("Message", "")


class S3Store(BucketStore):
    translating_errors = staticmethod(_translated)

    @_translated()
    def __init__(self, uri: Uri, retries: int) -> None:
        super().__init__(uri)
        options = fsspec_options("s3", "s3a")
        config = Config(
            connect_timeout=self.connect_seconds,
            read_timeout=self.read_seconds,
            retries={"mode": "standard", "max_attempts": retries},
            max_pool_connections=CONNECTIONS,
            signature_version=UNSIGNED if is_true(options.get("anon")) else None,
        )
        arguments = {
            "aws_access_key_id": options.get("key"),
            "aws_secret_access_key": options.get("secret"),
            "aws_session_token": options.get("token"),
            "endpoint_url": options.get("endpoint_url"),
            # boto3 alone among the SDKs does not read AWS_REGION.
            "region_name": os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION") or None,
        }
        session = boto3.Session(profile_name=options.get("profile"))
        arguments |= options.get("client_kwargs", {})
        self._client = session.client("s3", config=config, **arguments)
        if not (urlsplit(self._client.meta.endpoint_url).hostname or "").endswith(_AMAZONS_DOMAINS):
            # Over TLS boto3 sends checksums as trailers, which many other servers refuse, or store as part of the file.
            chosen = {name: os.environ.get(f"AWS_{name.upper()}") or "when_required" for name in _CHECKSUM_SETTINGS}
            self._client = session.client("s3", config=config.merge(Config(**chosen)), **arguments)
        self._bucket = uri.container
        self._payer = {"RequestPayer": "requester"} if is_true(options.get("requester_pays")) else {}
        self._of_writes = self._payer | options.get("s3_additional_kwargs", {})

    def _get(self, key: str) -> bytes:
        return bytes(self._client.get_object(Bucket=self._bucket, Key=key, **self._payer)["Body"].read())

    def _put(self, key: str, data: bytes) -> None:
        self._client.put_object(Bucket=self._bucket, Key=key, Body=data, **self._write_arguments(key))

    def _put_if_absent(self, key: str, data: bytes) -> bool:
        """A 409 is a race that nobody has won yet, and is tried again like any failure."""
        try:
            self._client.put_object(
                Bucket=self._bucket, Key=key, Body=data, IfNoneMatch="*", **self._write_arguments(key)
            )
        except exceptions.ClientError as error:
            status, code, _ = _answer(error)
            if status == HTTPStatus.PRECONDITION_FAILED:
                return False
            if status != HTTPStatus.NOT_IMPLEMENTED and code != "NotImplemented":
                raise
            raise NotImplementedError(f"s3://{self._bucket} has no conditional writes") from error
        return True

    def _head(self, key: str) -> FileInfo:
        try:
            head = self._client.head_object(Bucket=self._bucket, Key=key, **self._payer)
        except exceptions.ClientError as error:
            if _answer(error)[0] == HTTPStatus.BAD_REQUEST:  # only the answer to a GET says why
                self._client.get_object(Bucket=self._bucket, Key=key, **self._payer)["Body"].close()
            raise
        return FileInfo(head["ContentLength"], head.get("ETag", "").strip('"'))

    def _children(self, prefix: str) -> list[str]:
        found = self._pages(Prefix=prefix, Delimiter="/").search("[CommonPrefixes[].Prefix, Contents[].Key][]")
        return [key for key in found if key]

    def _objects(self, prefix: str) -> Iterator[tuple[str, FileInfo]]:
        for page in self._pages(Prefix=prefix):
            for each in page.get("Contents", []):
                yield each["Key"], FileInfo(each["Size"], each.get("ETag", "").strip('"'))

    def _delete(self, key: str) -> None:
        self._client.delete_object(Bucket=self._bucket, Key=key, **self._payer)

    def _upload(self, local: Path, key: str, on_bytes: OnBytes) -> None:
        self._client.upload_file(
            str(local), self._bucket, key, self._write_arguments(key), _adding(on_bytes), TRANSFERS
        )

    def _download(self, key: str, local: Path, on_bytes: OnBytes) -> None:
        with local.open("wb") as file:
            self._client.download_fileobj(self._bucket, key, file, dict(self._payer), _adding(on_bytes), TRANSFERS)

    def _pages(self, **arguments: str) -> Any:
        return self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, **arguments, **self._payer)

    def _write_arguments(self, key: str) -> dict[str, Any]:
        return {"ContentType": content_type(key), **self._of_writes}


def _adding(on_bytes: OnBytes) -> Callable[[int], None]:
    """boto3 reports each piece, from several threads, where the meter wants their sum."""
    moved, lock = 0, threading.Lock()

    def add(count: int) -> None:
        nonlocal moved
        with lock:
            moved += count
            on_bytes(moved)

    return add


STORE = S3Store
