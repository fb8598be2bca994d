"""The URIs that a spec may hold, and the table of the stores that they name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

_OBJECT_NAME = r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?"
_HOST = "[A-Za-z0-9][-A-Za-z0-9_.]*"
_REPO = r"[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*"

# Written for both Python's and CEL's regular expressions, with no backslash to escape twice.
HUB_REPO = f"hf://{_REPO}/?"
HUB_DATA = f"hf://datasets/{_REPO}(/.*)?"
CLAIM = f"pvc://{_OBJECT_NAME}(/.*)?"
CONFIG_MAP = f"configmap://{_OBJECT_NAME}/[-A-Za-z0-9_.]+"
PATH = "[.]{0,2}/.*"
HTTPS = "https://[^/ ]+/.*"
JOB = f"job://{_OBJECT_NAME}"


@dataclass(frozen=True)
class Address:
    """The form of what follows `scheme://`. Stores with the same form share one part of the CRD's rule."""

    pattern: str
    example: str


@dataclass(frozen=True)
class StoreTraits:
    """A remote store that can be read and written."""

    module: str  # in finetune_trainer.stores; its STORE is built from a Uri and a number of retries
    address: Address
    secret: str | None = None  # its field in spec.secrets


BUCKET = Address(f"{_HOST}(/.*)?", "bucket/path")
STORES = {
    "s3": StoreTraits("s3", BUCKET, secret="s3"),
    "gs": StoreTraits("gcs", BUCKET, secret="gcs"),
    "az": StoreTraits("azure", BUCKET, secret="azure"),
    "yt": StoreTraits("ytsaurus", Address(f"{_HOST}(:[0-9]+)?//.+", "proxy//path"), secret="ytsaurus"),
}


def _store_forms() -> Iterator[tuple[str, str]]:
    """For each form of address, the pattern of its URIs and how a message names them."""
    for address in dict.fromkeys(store.address for store in STORES.values()):
        *others, last = schemes = [scheme for scheme, store in STORES.items() if store.address == address]
        pattern, names = (f"({'|'.join(schemes)})", f"{'://, '.join(others)}:// or {last}") if others else (last, last)
        yield f"{pattern}://{address.pattern}", f"{names}://{address.example}"


# The pattern of each URI that can be written to, and how a message names it.
WRITABLE = {CLAIM: "pvc://claim/path", **dict(_store_forms()), PATH: "/path and ./path"}


@dataclass(frozen=True)
class Uri:
    """A URI of a spec, or a path, in its parts."""

    scheme: str  # as written, or "path"
    container: str  # the repository, claim, ConfigMap, bucket, host or job
    path: str

    @property
    def is_mounted(self) -> bool:
        return self.scheme in ("pvc", "configmap", "path")

    @property
    def is_in_bucket(self) -> bool:
        return self.scheme in STORES and STORES[self.scheme].address == BUCKET

    @property
    def is_writable(self) -> bool:
        return self.scheme in ("pvc", "path", *STORES)

    @property
    def store(self) -> StoreTraits | None:
        return STORES.get(self.scheme)


def parse_uri(text: str) -> Uri:
    rest = text.partition("://")[2]
    if re.fullmatch(HUB_DATA, text):
        _, owner, name, *path = rest.split("/")
        return Uri("hf", f"{owner}/{name}", "/".join(path))
    if re.fullmatch(HUB_REPO, text):
        return Uri("hf", rest.rstrip("/"), "")
    if re.fullmatch(PATH, text):
        return Uri("path", "", text)
    if any(re.fullmatch(pattern, text) for pattern in (*WRITABLE, CONFIG_MAP, HTTPS, JOB)):
        container, _, inner = rest.partition("/")
        return Uri(text.partition("://")[0], container, inner.strip("/"))
    raise ValueError(f"{text!r} is no URI of a known kind, and no path")


def join_uri(uri: str, *parts: str) -> str:
    return "/".join([uri.rstrip("/"), *parts])


def unsigned(uri: str) -> str:
    """For what leaves the run folder: a URL's query or user may be a credential."""
    return re.sub(r"(?<=//)[^/]*@|\?.*", "", uri) if uri.startswith("https://") else uri


class ResultKind(StrEnum):
    """What a run delivers: a whole model, or a LoRA adapter. Each is also the name of its folder in the run's."""

    MODEL = "model"
    ADAPTER = "adapter"

    @classmethod
    def of(cls, uri: str | None) -> "ResultKind":
        """The kind that a result's URI names. A termination message holds only the URI's last part."""
        return cls.MODEL if (uri or "").rpartition("/")[2] == cls.MODEL else cls.ADAPTER
