"""Each row's prompt as hashes, by which its copies are found. Runs keep these, so the hashes must never change."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from finetune_api.base import Json
from finetune_trainer.data.formats.image_markers import has_image_markers, texts_around
from finetune_trainer.data.tokens.token_files import read_batches

LONE_TURN = 0  # the `opening` of a user's turn whose conversation is not known
NO_GROUP = 0
_SCHEMA = pa.schema(
    {
        "key": pa.uint64(),  # of the whole prompt, with its tools and images
        "opening": pa.uint64(),  # the key that its first question would have as a row of its own
        "numbers": pa.uint32(),  # of the numbers in it, in their order
        "group": pa.uint64(),  # of its value in the column dataset.eval.groupBy
        "size": pa.uint32(),  # its characters
        "shingles": pa.list_(pa.uint32()),  # of each pair of neighbouring words
    }
)
_END_CHARACTERS = 3000  # a longer prompt has shingles of only its start and its end
# Signs such as + and - stay, since they tell one sum from another.
_PUNCTUATION = re.compile("[.,!?;:'\"\u2018\u2019\u201c\u201d\u2026\u00a1\u00bf\u3001\u3002]")
_DIGITS = re.compile(r"[0-9]+")
_SPACE, _FIRST_BYTE_OF_AN_IDEOGRAPH = 0x20, 0xE0  # such scripts have no spaces, so each character counts as a word


def mixed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scrambles each value's bits, by the finalizer of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


_BY_POSITION = mixed(np.arange(1, 33, dtype=np.uint64))


class FingerprintWriter:
    """Writes the fingerprints of rows to a file, a batch at a time."""

    def __init__(self, path: Path) -> None:
        self._writer = pa.ipc.new_stream(str(path), _SCHEMA)
        self._rows: list[tuple[int, ...]] = []
        self._texts: list[bytes] = []
        self._salts: list[int] = []

    def add(
        self,
        texts: list[str],
        question: str | None,
        tools: list[Json] | None = None,
        images: Sequence[int] = (),
        group: int = NO_GROUP,
    ) -> None:
        """`texts` are all that comes before the answer, `question` is the user's first turn, and `images` are digests.

        Prompts with other images or tools have no hash in common.
        """
        of_images = digest(str(images)) if images else 0
        salt = digest(json.dumps(tools, sort_keys=True, default=str), of_images) if tools else of_images
        text = _normalized(" ".join(texts))
        key = digest(text, salt)
        if question is None:
            opening = LONE_TURN
        else:
            opening = key if len(texts) == 1 and not tools else digest(_normalized(question), of_images)
        numbers = digest(" ".join(_DIGITS.findall(text))) >> 32
        self._rows.append((key, opening, numbers, group, len(text)))
        if len(text) > 2 * _END_CHARACTERS:
            text = f"{text[:_END_CHARACTERS].rstrip()} {text[-_END_CHARACTERS:].lstrip()}"
        self._texts.append(f"{text} ".encode(errors="replace"))
        self._salts.append(salt)

    def flush(self) -> None:
        if self._rows:
            columns = [*zip(*self._rows, strict=True), _shingles(self._texts, self._salts)]
            self._writer.write_batch(pa.record_batch(columns, schema=_SCHEMA))
        self._rows, self._texts, self._salts = [], [], []

    def close(self) -> None:
        self.flush()
        self._writer.close()


def digest(text: str, seed: int = 0) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="replace"), seed)


def batches_in(paths: Iterable[Path]) -> Iterator[Any]:
    return (batch for path in paths for batch in read_batches(path))


def column_in(paths: Iterable[Path], name: str) -> NDArray[Any]:
    nothing = np.empty(0, _SCHEMA.field(name).type.to_pandas_dtype())
    return np.concatenate([nothing, *(batch[name].to_numpy().copy() for batch in batches_in(paths))])


def _normalized(text: str) -> str:
    """Without what people vary when they write the same thing again: case, punctuation and spacing."""
    if has_image_markers(text):
        text = " ".join(texts_around(text))
    return " ".join(_PUNCTUATION.sub(" ", unicodedata.normalize("NFKC", text).casefold()).split())


def _shingles(texts: list[bytes], salts: list[int]) -> Any:
    """The hashes of each text's pairs of words, for all texts at once. Each text ends with a space."""
    data = np.frombuffer(b"".join(texts), np.uint8)
    begins = np.concatenate([[True], data[:-1] == _SPACE]) | (data >= _FIRST_BYTE_OF_AN_IDEOGRAPH)
    starts = np.flatnonzero(begins)
    positions = np.arange(len(data)) - starts[np.cumsum(begins) - 1]
    words = mixed(np.add.reduceat(data * (data != _SPACE) * _BY_POSITION[positions % len(_BY_POSITION)], starts))
    rows = np.searchsorted(np.cumsum([len(each) for each in texts]), starts, side="right")
    firsts = np.flatnonzero(rows[:-1] == rows[1:])
    pairs = mixed(words[firsts] * np.uint64(3) + words[firsts + 1] + np.array(salts, np.uint64)[rows[firsts]])
    offsets = np.searchsorted(rows[firsts], np.arange(len(texts) + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, (pairs >> np.uint64(32)).astype(np.uint32))
