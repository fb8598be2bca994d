"""The URIs that a spec may hold."""

import re
from dataclasses import dataclass

_OBJECT_NAME = r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?"
_REPO = r"[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*"

# Written for both Python's and CEL's regular expressions, with no backslash to escape twice.
HUB_REPO = f"hf://{_REPO}/?"
HUB_DATA = f"hf://datasets/{_REPO}(/.*)?"
CLAIM = f"pvc://{_OBJECT_NAME}(/.*)?"
CONFIG_MAP = f"configmap://{_OBJECT_NAME}/[-A-Za-z0-9_.]+"
PATH = "[.]{0,2}/.*"
BUCKET = "(s3|gs|az)://[A-Za-z0-9][-A-Za-z0-9_.]*(/.*)?"
YTSAURUS = "yt://[A-Za-z0-9][-A-Za-z0-9_.]*(:[0-9]+)?//.+"
HTTPS = "https://[^/ ]+/.*"
JOB = f"job://{_OBJECT_NAME}"


@dataclass(frozen=True)
class Uri:
    scheme: str  # as written, or "path"
    container: str  # the repository, claim, ConfigMap, bucket, host or job
    path: str

    @property
    def is_mounted(self) -> bool:
        return self.scheme in ("pvc", "configmap", "path")


def parse_uri(text: str) -> Uri:
    rest = text.partition("://")[2]
    if re.fullmatch(HUB_DATA, text):
        _, owner, name, *path = rest.split("/")
        return Uri("hf", f"{owner}/{name}", "/".join(path))
    if re.fullmatch(HUB_REPO, text):
        return Uri("hf", rest.rstrip("/"), "")
    container, _, inner = rest.partition("/")
    if any(re.fullmatch(pattern, text) for pattern in (CLAIM, CONFIG_MAP, BUCKET, YTSAURUS, HTTPS, JOB)):
        return Uri(text.partition("://")[0], container, inner.strip("/"))
    if re.fullmatch(PATH, text):
        return Uri("path", "", text)
    raise ValueError(f"{text!r} is no URI of a known kind, and no path")


def join_uri(uri: str, *parts: str) -> str:
    return "/".join([uri.rstrip("/"), *parts])


def unsigned(uri: str) -> str:
    """For what leaves the run folder: a URL's query or user may be a credential."""
    return re.sub(r"(?<=//)[^/]*@|\?.*", "", uri) if uri.startswith("https://") else uri
