"""From the names and paths of a config to URIs, and to the files that it refers to."""

import os
import re
from pathlib import Path

from finetune_api.base import Json
from finetune_api.spec import uris
from finetune_cli.display.output import InputError
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.settings import quoted
from finetune_cli.manifest.kubectl_yaml import parse_documents, read_text

_DATA_FILE = re.compile(r"\.(jsonl?|csv|tsv|parquet|arrow|txt)(\.gz|\.zst)?$|\*", re.IGNORECASE)


def find(folder: Path, written: str) -> Path | None:
    """The tools read paths from where they are started: here, or some folder above the config."""
    folder = folder.absolute()
    for root in (Path(), folder, *folder.parents):
        try:
            if (path := (root / Path(written).expanduser())).exists():
                return path
        except (OSError, RuntimeError, ValueError):
            continue
    return None


def read_mapping(name: str) -> Json:
    return parse_mapping(name, read_text(name))


def parse_mapping(name: str, text: str) -> Json:
    documents = parse_documents(name, text)
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InputError(f"{name} must hold one mapping of settings, such as `learning_rate: 2e-5`.")
    return documents[0]


def path_uri(draft: Draft, setting: str, written: str) -> str:
    if "://" in written:
        return _remote_uri(draft, setting, written)
    draft.note(Kind.CHECK, setting, "a path suits `finetune run` from this folder; for a cluster, use pvc:// or s3://")
    if written.startswith("~"):
        written = os.path.expanduser(written)  # noqa: PTH111, as pathlib raises for an unknown user
    path = os.path.normpath(written)
    return path if path.startswith(("/", "../")) else f"./{path}"


def input_uri(draft: Draft, setting: str, written: str) -> str:
    found = None if "://" in written or written.startswith(("/", "~")) else find(draft.folder, written)
    return path_uri(draft, setting, os.path.relpath(found) if found else written)


def hub_or_path_uri(draft: Draft, setting: str, written: str) -> str:
    """As transformers and datasets decide: what exists here is a path, and org/name is on the Hub."""
    if os.path.exists(written):  # noqa: PTH110, as pathlib raises for a name that is too long
        return input_uri(draft, setting, written)
    if re.fullmatch(uris.HUB_REPO, f"hf://{written}") and not _DATA_FILE.search(written):
        return f"hf://{written}"
    if "/" not in written and not _DATA_FILE.search(written):
        text = f"{quoted(written)} is no folder here, and no full name on the Hub. Write org/name, or ./ before a path"
        draft.note(Kind.REFUSED, setting, text)
        return written
    return input_uri(draft, setting, written)


def _remote_uri(draft: Draft, setting: str, written: str) -> str:
    bare = re.sub(r"(?<=//)[^/]*@|\?.*", "", written)
    if bare != written:
        draft.note(Kind.CHECK, setting, "the address's user or query may be a credential, so it was not copied")
    return re.sub("^gcs://", "gs://", bare)
