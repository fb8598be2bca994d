"""A few rows of a model's weights, for prepare, which downloads no model."""

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import torch
from huggingface_hub import hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff  # type: ignore[attr-defined]

from finetune_api.base import Json
from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason, gist
from finetune_api.spec.uris import parse_uri
from finetune_trainer.inputs.model_files import fetch_model, is_weights
from finetune_trainer.run.records import ModelRecord
from finetune_trainer.stores.hub import hub_errors

_DTYPES = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_MOST_HEADER_BYTES = 10**8  # safetensors' own limit


class WeightRows:
    """Reads rows of a model's tensors: on the Hub or a volume those alone, and from a bucket their whole file."""

    def __init__(self, job: JobFile, model: ModelRecord) -> None:
        self._job, self._model = job, model

    def files_by_name(self) -> dict[str, str]:
        """The file that holds each tensor."""
        if (first := next(filter(is_weights, self._model.files), None)) is None:
            return {}
        index = f"{'model.safetensors' if first.endswith('.safetensors') else 'pytorch_model.bin'}.index.json"
        with self._unless_damaged(first):
            if index in self._model.files:
                listed = json.loads((self._fetch(index)).read_bytes())["weight_map"]
                return {name: file for name, file in listed.items() if file in self._model.files}
            if first.endswith(".safetensors"):
                return dict.fromkeys(self._header(first)[0], first)
            return dict.fromkeys(self._unpickled(first), first)

    def read(self, file: str, name: str, rows: list[int]) -> torch.Tensor | None:
        """`rows` are in rising order. None unless the tensor is a matrix of plain floats that has them all."""
        with self._unless_damaged(file):
            if not file.endswith(".safetensors"):
                whole = self._unpickled(file)[name]
                return whole[rows].float() if whole.ndim == 2 and len(whole) > rows[-1] else None
            header, start = self._header(file)
            dtype, shape = _DTYPES.get(header[name]["dtype"]), header[name]["shape"]
            if dtype is None or len(shape) != 2 or shape[0] <= rows[-1]:
                return None
            start, width, data = start + header[name]["data_offsets"][0], shape[1] * dtype.itemsize, bytearray()
            for _, neighbours in groupby(enumerate(rows), lambda each: each[1] - each[0]):
                stretch = [row for _, row in neighbours]
                data += self._read_bytes(file, start + stretch[0] * width, len(stretch) * width)
            return torch.frombuffer(data, dtype=dtype).view(len(rows), shape[1]).float()

    def _header(self, file: str) -> tuple[Json, int]:
        """A safetensors file's table of tensors, and the offset at which their values begin."""
        (size,) = struct.unpack("<Q", self._read_bytes(file, 0, 8))
        if size > _MOST_HEADER_BYTES:
            raise ValueError("it is no safetensors file")
        return json.loads(self._read_bytes(file, 8, size)), 8 + size

    def _read_bytes(self, file: str, start: int, size: int) -> bytes:
        if parse_uri(self._model.uri).scheme == "hf" and not self._job.spec.cache:
            return self._read_on_the_hub(file, start, size)
        with self._fetch(file).open("rb") as opened:
            opened.seek(start)
            return opened.read(size)

    def _fetch(self, file: str) -> Path:
        return fetch_model(self._job, "model.uri", self._model, [file]) / file

    def _unpickled(self, file: str) -> dict[str, torch.Tensor]:
        from transformers.modeling_utils import load_state_dict

        return dict(load_state_dict(str(self._fetch(file))))

    def _read_on_the_hub(self, file: str, start: int, size: int) -> bytes:
        model, data = self._model, bytearray()
        url = hf_hub_url(parse_uri(model.uri).container, file, revision=model.fingerprint)
        headers = build_hf_headers() | {"Range": f"bytes={start}-{start + size - 1}"}
        with (
            hub_errors("model.uri", model.uri, model.fingerprint, Reason.MODEL_NOT_FOUND),
            http_stream_backoff("GET", url, headers=headers, follow_redirects=True, timeout=60) as response,
        ):
            hf_raise_for_status(response)
            to_skip = 0 if response.status_code == 206 else start  # a mirror may send the whole file
            for chunk in response.iter_bytes():
                data += chunk[to_skip:]
                to_skip = max(0, to_skip - len(chunk))
                if len(data) >= size:
                    break
        return bytes(data[:size])

    @contextmanager
    def _unless_damaged(self, file: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError, RuntimeError, struct.error) as error:
            message = f"model.uri: {file} of {self._model.uri} is damaged: {gist(error, 200)}. Copy it again."
            raise JobError(Reason.INVALID_MODEL, message) from error
