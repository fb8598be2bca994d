"""Which files a URI means, and which split each is in."""

import re
from collections import defaultdict

from fsspec.utils import glob_translate

from finetune_trainer.data.readers.files import kind_by_name

# The words by which the datasets library tells a folder's splits.
_SPLIT = (
    r"(?<![a-z])(?:(?P<train>train|training)|(?P<validation>validation|valid|dev|val)"
    r"|(?P<test>test|testing|eval|evaluation))(?![a-z])"
)
_NO_ROWS = r"(dataset_dict|dataset_infos?|state)\.json|(readme|licen[cs]e|requirements)\.txt"


def split_glob(path: str) -> tuple[str, str]:
    """The part before the first wildcard's folder, and the rest; the rest is empty if there is no wildcard."""
    match = re.search(r"[^/]*[*?[]", path)
    return (path[: match.start()], path[match.start() :]) if match else (path, "")


def matching(names: list[str], pattern: str) -> list[str]:
    return sorted(name for name in names if re.match(glob_translate(pattern), name) and not _is_hidden(name))


def by_split(names: list[str]) -> dict[str, list[str]]:
    """A folder's files of rows. Those whose paths tell no split are `train`, unless other files say that they are."""
    splits = defaultdict(list)
    for name in sorted(names):
        if kind_by_name(name) and not _is_hidden(name) and not re.fullmatch(_NO_ROWS, name.rpartition("/")[2].lower()):
            first_word = re.search(_SPLIT, name.lower())
            splits[str(first_word.lastgroup) if first_word else "other"].append(name)
    if "other" in splits and "train" not in splits:
        splits["train"] = splits.pop("other")
    return dict(splits)


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "_", "~$")) for part in name.split("/"))
