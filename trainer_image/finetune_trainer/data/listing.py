"""Which files a URI means, and which split each is in."""

import re
from collections import defaultdict

from fsspec.utils import glob_translate

from finetune_trainer.data.readers.files import kind_by_name

# The words by which the datasets library tells a folder's splits.
_SPLITS = {"test": "test|testing|eval|evaluation", "validation": "validation|valid|dev|val", "train": "train|training"}
_NO_ROWS = r"(dataset_dict|dataset_infos?|state)\.json|(readme|licen[cs]e|requirements)\.txt"


def split_glob(path: str) -> tuple[str, str]:
    """The part before the first wildcard's folder, and the rest; the rest is empty if there is no wildcard."""
    match = re.search(r"[^/]*[*?[]", path)
    return (path[: match.start()], path[match.start() :]) if match else (path, "")


def matching(names: list[str], pattern: str) -> list[str]:
    return sorted(name for name in names if re.match(glob_translate(pattern), name) and not _is_hidden(name))


def by_split(names: list[str]) -> dict[str, list[str]]:
    """A folder's files of rows. One whose name tells no split is trained on."""
    splits = defaultdict(list)
    for name in sorted(names):
        if kind_by_name(name) and not _is_hidden(name) and not re.fullmatch(_NO_ROWS, name.rpartition("/")[2].lower()):
            named = (
                split
                for split, words in _SPLITS.items()
                if re.search(rf"(^|[-._ 0-9/])({words})[-._ 0-9/]", name.lower())
            )
            splits[next(named, "train")].append(name)
    return dict(splits)


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "_", "~$")) for part in name.split("/"))
