"""The URIs that a spec may hold."""

import re
from dataclasses import dataclass
from typing import Literal

_OBJECT_NAME = r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?"
_REPO = r"[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*"

# Written for both Python's and CEL's regular expressions, with no backslash to escape twice.
HUB_REPO = f"hf://{_REPO}/?"
HUB_DATA = f"hf://datasets/{_REPO}(/.*)?"
CLAIM = f"pvc://{_OBJECT_NAME}(/.*)?"
CONFIG_MAP = f"configmap://{_OBJECT_NAME}/[-A-Za-z0-9_.]+"
PATH = "[.]{0,2}/.*"


@dataclass(frozen=True)
class Uri:
    scheme: Literal["hf", "pvc", "configmap", "path"]
    container: str  # the repository, the claim or the ConfigMap
    path: str


def parse_uri(text: str) -> Uri:
    rest = text.partition("://")[2]
    if re.fullmatch(HUB_DATA, text):
        _, owner, name, *path = rest.split("/")
        return Uri("hf", f"{owner}/{name}", "/".join(path))
    if re.fullmatch(HUB_REPO, text):
        return Uri("hf", rest.rstrip("/"), "")
    container, _, inner = rest.partition("/")
    if re.fullmatch(CLAIM, text):
        return Uri("pvc", container, inner.strip("/"))
    if re.fullmatch(CONFIG_MAP, text):
        return Uri("configmap", container, inner)
    if re.fullmatch(PATH, text):
        return Uri("path", "", text)
    raise ValueError(f"{text!r} is no hf://, pvc:// or configmap:// URI, and no path")


def join_uri(uri: str, *parts: str) -> str:
    return "/".join([uri.rstrip("/"), *parts])
