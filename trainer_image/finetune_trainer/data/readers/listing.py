"""Which files a URI means, and which split each is in."""

import re
from collections import defaultdict
from zipfile import ZipInfo

from fsspec.utils import glob_translate

# The words by which the datasets library tells a folder's splits.
_SPLIT = (
    r"(?<![a-z])(?:(?P<train>train|training)|(?P<validation>validation|valid|dev|val)"
    r"|(?P<test>test|testing|eval|evaluation))(?![a-z])"
)
_NO_ROWS = r"(dataset_dict|dataset_infos?|state)\.json|(readme|licen[cs]e|requirements)\.txt"
# What lies beside rows, and that nobody expects to be read.
_NO_DATA = r"(readme|licen[cs]e|notice|citation|changelog)\b.*|.*\.(md|py|lock|crc|sha256|md5)|thumbs\.db|desktop\.ini"
_IMAGES = r".*\.(png|jpe?g|webp|gif|bmp|tiff?|avif)"  # rows name those that they need

Skipped = dict[str, str]  # why, by the name of each file or sheet
_KINDS = r"\.(jsonl|ndjson|json|csv|tsv|parquet|arrow|feather|txt|text|xlsx|xlsm|zip)(\.(gz|gzip|zst|zstd))?$"
PACKED_KINDS = ("xlsx", "xlsm", "zip")


def split_glob(path: str) -> tuple[str, str]:
    """The part before the first wildcard's folder, and the rest; the rest is empty if there is no wildcard."""
    match = re.search(r"[^/]*[*?[]", path)
    return (path[: match.start()], path[match.start() :]) if match else (path, "")


def matching(names: list[str], pattern: str) -> list[str]:
    return sorted(name for name in names if re.match(glob_translate(pattern), name) and not _is_hidden(name))


def by_split(names: list[str]) -> dict[str, list[str]]:
    """A folder's files of rows. Workbooks and archives count only in a split that has no other file.

    Beside a CSV file they are most often its source or its backup, and a stored run's fingerprint leaves them out.
    """
    files = [name for name in sorted(names) if kind_by_name(name) and not _is_hidden(name) and not _is_index(name)]
    plain = _by_first_word([name for name in files if kind_by_name(name) not in PACKED_KINDS])
    packed = _by_first_word([name for name in files if kind_by_name(name) in PACKED_KINDS])
    return plain | {split: names for split, names in packed.items() if split not in plain}


def split_named_by(name: str) -> str | None:
    first_word = re.search(_SPLIT, name.lower())
    return first_word.lastgroup if first_word else None


def skipped_files(names: list[str], splits: dict[str, list[str]], requested_split: str) -> Skipped:
    """The files that a user may expect to be read, and that are not. Those of another named split do not count."""
    read = {name for split, files in splits.items() if split != "other" or split in requested_split for name in files}
    skipped = {name: why for name in sorted(set(names) - read) if (why := _why_skipped(name))}
    if any(map(split_named_by, splits.get("train", []))):
        return skipped
    # Among files that are named for their topics, dev-tools.jsonl is one more topic.
    unread = ((split, name) for split, files in splits.items() if split not in requested_split for name in files)
    return skipped | {
        name: f"by its name, of the split {split}" for split, name in unread if _is_named_for_a_topic(name)
    }


def within_top_folder(members: dict[str, ZipInfo]) -> dict[str, ZipInfo]:
    """An archive's members, less a folder around them all, whose name says nothing of their splits."""
    members = {name: member for name, member in members.items() if not _is_system_file(name)}
    while len({name.partition("/")[0] for name in members}) == 1 and all("/" in name for name in members):
        members = {name.partition("/")[2]: member for name, member in members.items()}
    return members


def _by_first_word(names: list[str]) -> dict[str, list[str]]:
    """Files whose paths tell no split are `train`, unless other files say that they are."""
    splits = defaultdict(list)
    for name in names:
        splits[split_named_by(name) or "other"].append(name)
    if "other" in splits and "train" not in splits:
        splits["train"] = splits.pop("other")
    return dict(splits)


def _why_skipped(name: str) -> str | None:
    if _is_system_file(name) or _is_index(name):
        return None
    if not (kind := kind_by_name(name)):
        is_expected = _is_hidden(name) or re.fullmatch(f"{_NO_DATA}|{_IMAGES}", name.rpartition("/")[2].lower())
        return None if is_expected else "no known kind of file"
    if _is_hidden(name):
        return "hidden by its _"
    return f"a .{kind} beside other files of rows" if kind in PACKED_KINDS else "its name has no train, as others have"


def _is_named_for_a_topic(name: str) -> bool:
    """Whether its split's word is only a part of a longer name."""
    parts = (re.sub(r"[^a-z]|of|set|data", "", part.partition(".")[0]) for part in name.lower().split("/"))
    return bool(split_named_by(name)) and not any(re.fullmatch(_SPLIT, part) for part in parts)


def _is_index(name: str) -> bool:
    return bool(re.fullmatch(_NO_ROWS, name.rpartition("/")[2].lower()))


def _is_system_file(name: str) -> bool:
    """What systems leave behind, such as Excel's lock files and the resource forks that macOS packs."""
    return any(part.startswith((".", "~$", "__MACOSX", "_delta_log")) for part in name.split("/"))


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "_", "~$")) for part in name.split("/"))


def kind_by_name(name: str) -> str | None:
    match = re.search(_KINDS, name.lower())
    return match[1] if match else None
