"""Files on a web server, which can be read but not listed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote, urlsplit

import httpx2
from pydantic import BaseModel, ValidationError

from finetune_trainer.stores.base import FileInfo, OnBytes, Store
from finetune_trainer.stores.errors import AbsentError, RefusedError, error_for_status

_INDEX = "model.safetensors.index.json"
PROCESSOR_FILES = "preprocessor_config.json processor_config.json video_preprocessor_config.json chat_template.json"
_FILES_OF_A_MODEL = f"""
    config.json generation_config.json model.safetensors {_INDEX} tokenizer.json tokenizer_config.json tokenizer.model
    special_tokens_map.json added_tokens.json vocab.json merges.txt chat_template.jinja
    adapter_config.json adapter_model.safetensors {PROCESSOR_FILES}
"""


class _Index(BaseModel):
    weight_map: dict[str, str]


class HttpsStore(Store):
    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self._client = httpx2.Client(follow_redirects=True, timeout=60, headers={"Accept-Encoding": "identity"})

    def read(self, name: str) -> bytes | None:
        with suppress(AbsentError), self._get(name) as response:
            return response.read()
        return None

    def info(self, name: str) -> FileInfo | None:
        # Not HEAD, since a signed URL holds for one method alone.
        with suppress(AbsentError), self._get(name) as response:
            headers = response.headers
            return FileInfo(
                int(headers.get("Content-Length", 0)), headers.get("ETag") or headers.get("Last-Modified", "")
            )
        return None

    def entries(self, folder: str) -> list[str]:
        return []

    def files(self, folder: str) -> dict[str, FileInfo]:
        """Only a model's files have names that can be guessed."""
        found = {name: info for name in _FILES_OF_A_MODEL.split() if (info := self._info_if_allowed(name))}
        shards = self._shards() if _INDEX in found else set()
        return found | {name: info for name in shards if (info := self.info(name))}

    def download(self, name: str, local: Path, on_bytes: OnBytes) -> None:
        with self._get(name) as response, local.open("wb") as file:
            for chunk in response.iter_bytes(2**20):
                file.write(chunk)
                on_bytes(file.tell())

    def _shards(self) -> set[str]:
        with suppress(ValidationError):  # the check of the model names a damaged index
            return set(_Index.model_validate_json(self.read(_INDEX) or b"").weight_map.values())
        return set()

    def _info_if_allowed(self, name: str) -> FileInfo | None:
        """A bucket that may not be listed answers 403 for a file that it lacks."""
        try:
            return self.info(name)
        except RefusedError:
            if name == "config.json":
                raise
            return None

    @contextmanager
    def _get(self, name: str) -> Iterator[httpx2.Response]:
        url = self._url._replace(path=f"{self._url.path.rstrip('/')}/{quote(name)}") if name else self._url
        with self._client.stream("GET", url.geturl()) as response:
            status = response.status_code
            if status == HTTPStatus.GONE:
                raise AbsentError(status)
            if status == HTTPStatus.BAD_REQUEST:  # how Google answers a signed URL that has expired
                raise RefusedError(f"{status} {response.reason_phrase}")
            if not response.is_success:
                raise error_for_status(status, response.reason_phrase)
            yield response

    def _read_only(self, *_: object) -> NoReturn:
        raise RefusedError("https:// can only be read")

    write = create = remove = upload = _read_only  # type: ignore[assignment]
