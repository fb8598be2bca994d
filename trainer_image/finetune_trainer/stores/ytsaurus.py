"""YTsaurus: files, and static tables, which download as JSON Lines."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yt.wrapper as yt
from yt.wrapper.default_config import get_config_from_env
from yt.wrapper.ypath import escape_ypath_literal

from finetune_api.spec.uris import Uri
from finetune_trainer.stores.base import FileInfo, OnBytes, Store, join
from finetune_trainer.stores.errors import AbsentError, FailingError, FullError, RefusedError

_ATTRIBUTES = ["type", "uncompressed_data_size", "modification_time"]


class YtsaurusStore(Store):
    def __init__(self, uri: Uri, retries: int) -> None:
        self._uri, self._retries = uri, retries
        self._threads = threading.local()

    def read(self, name: str) -> bytes | None:
        with suppress(AbsentError), self._client() as client:
            return bytes(client.read_file(self._path(name)).read())
        return None

    def write(self, name: str, data: Any) -> None:
        with self._client() as client:  # which writes in a transaction
            self._make_parent(client, name)
            client.write_file(self._path(name), data)

    def create(self, name: str, data: bytes) -> None:
        with suppress(FileExistsError), self._client() as client:
            self._make_parent(client, name)
            with client.Transaction():
                client.create("file", self._path(name))
                client.write_file(self._path(name), data)

    def info(self, name: str) -> FileInfo | None:
        attributes = self._attributes(name)
        return _info(attributes) if attributes.get("type") in ("file", "table") else None

    def entries(self, folder: str) -> list[str]:
        return sorted(self._children(folder))

    def files(self, folder: str) -> dict[str, FileInfo]:
        found: dict[str, FileInfo] = {}
        for name, attributes in self._children(folder).items():
            if attributes["type"] == "map_node":
                found |= {join(name, inner): info for inner, info in self.files(join(folder, name)).items()}
            elif attributes["type"] in ("file", "table"):
                found[name] = _info(attributes)
        return found

    def remove(self, name: str) -> None:
        with suppress(AbsentError), self._client() as client:
            client.remove(self._path(name), recursive=True, force=True)

    def upload(self, local: Path, name: str, on_bytes: OnBytes) -> None:
        def chunks() -> Iterator[bytes]:
            with local.open("rb") as file:
                while chunk := file.read(2**22):
                    on_bytes(file.tell())
                    yield chunk

        self.write(name, chunks())

    def download(self, name: str, local: Path, on_bytes: OnBytes) -> None:
        is_table = self._attributes(name).get("type") == "table"
        with self._client() as client, local.open("wb") as file:
            if is_table:  # by default, each byte of a string would come as a character of its own
                stream = client.read_table(self._path(name), format=yt.JsonFormat(encode_utf8=False), raw=True)
            else:
                stream = client.read_file(self._path(name))
            for chunk in stream.chunk_iter():
                file.write(chunk)
                on_bytes(file.tell())

    def _make_parent(self, client: Any, name: str) -> None:
        """Outside any transaction, since two that create one node would conflict."""
        client.create("map_node", self._path(name).rpartition("/")[0], recursive=True, ignore_existing=True)

    def _attributes(self, name: str) -> dict[str, Any]:
        with suppress(AbsentError), self._client() as client:
            return dict(client.get(f"{self._path(name)}/@", attributes=_ATTRIBUTES))
        return {}

    def _children(self, folder: str) -> dict[str, dict[str, Any]]:
        if self._attributes(folder).get("type") != "map_node":
            return {}
        with self._client() as client:
            return {str(child): child.attributes for child in client.list(self._path(folder), attributes=_ATTRIBUTES)}

    def _path(self, name: str) -> str:
        return "//" + "/".join(map(escape_ypath_literal, join(self._uri.path, name).split("/")))

    @contextmanager
    def _client(self) -> Iterator[Any]:
        """One for each thread, since a client keeps its current transaction."""
        if not hasattr(self._threads, "client"):
            self._threads.client = yt.YtClient(proxy=self._uri.container, config=self._config())
        try:
            yield self._threads.client
        except yt.errors.YtTokenError as error:
            raise RefusedError("the token is missing or was refused") from error
        except yt.errors.YtResponseError as error:
            if error.is_resolve_error():
                raise AbsentError(_innermost_message(error)) from error
            if error.is_already_exists():
                raise FileExistsError from error
            if error.is_access_denied() or error.is_authentication_error():
                raise RefusedError(_innermost_message(error)) from error
            if error.is_account_limit_exceeded():
                raise FullError(_innermost_message(error)) from error
            raise FailingError(_innermost_message(error)) from error

    def _config(self) -> Any:
        config = get_config_from_env()
        config["proxy"]["retries"]["count"] = config["read_retries"]["count"] = 1 + self._retries
        # To repeat a write, the client would keep 128 MiB of each file in memory.
        config["write_retries"]["enable"] = config["write_parallel"]["enable"] = False
        config["ping_failed_mode"] = "pass"  # the commit then fails; by default the main thread is interrupted
        config["allow_receive_token_by_current_ssh_session"] = False
        return config


def _innermost_message(error: Any) -> str:
    """The whole error would also list the request's headers and parameters."""
    inner = error.simplify()
    while inner.get("inner_errors"):
        inner = inner["inner_errors"][0]
    return str(inner.get("message"))


def _info(attributes: dict[str, Any]) -> FileInfo:
    return FileInfo(int(attributes["uncompressed_data_size"]), str(attributes["modification_time"]))


STORE = YtsaurusStore
