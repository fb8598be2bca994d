"""Field types that several parts of the spec use, and the limit on how deep a free-form one nests."""

from typing import Annotated, Any

from pydantic import Field, StringConstraints, WithJsonSchema

from finetune_api.base import rule, rules
from finetune_api.spec import uris

_BYTES = r"^([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)(Ki|Mi|Gi|Ti|k|M|G|T)$|^[1-9][0-9]{6,}$"
_CORES = r"^([1-9][0-9]*(\.[0-9]+)?|0?\.[0-9]*[1-9][0-9]*|[1-9][0-9]*m)$"

Positive = Annotated[int, Field(ge=1, lt=2**31)]
NonNegative = Annotated[int, Field(ge=0, lt=2**31)]
Name = Annotated[str, Field(min_length=1, max_length=256)]
ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
ObjectKey = Annotated[str, Field(max_length=253, pattern=r"^[-A-Za-z0-9_.]+$")]
FreeForm = dict[str, Any]

Bytes = Annotated[
    Annotated[str, StringConstraints(pattern=_BYTES)] | Annotated[int, Field(ge=10**6)],
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": _BYTES, "minimum": 10**6}),
]
# Typeless, because an int-or-string field refuses `cpu: 0.5`.
Cores = Annotated[
    Annotated[str, StringConstraints(pattern=_CORES)] | Annotated[int | float, Field(ge=0.001)],
    WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True, "pattern": _CORES, "minimum": 0.001}),
]
MAX_DEPTH = 64  # of a free-form field, which the CRD's schema cannot see into


def _uri_field(forms: str, *patterns: str) -> Any:
    return Field(
        max_length=1024,
        json_schema_extra=rules(
            rule(f"self.matches('^({'|'.join(patterns)})$')", f"%s is none of {forms}", "self"),
            rule("!self.matches('://(.*/)?[.][.](/|$)')", "%s climbs out with ..; give the path itself", "self"),
        ),
    )


_WRITABLE_FORMS = ", ".join(uris.WRITABLE.values())
ModelUri = Annotated[
    str,
    _uri_field(
        f"hf://org/name, job://name, https://, {_WRITABLE_FORMS}", uris.HUB_REPO, uris.JOB, uris.HTTPS, *uris.WRITABLE
    ),
]
DataUri = Annotated[
    str,
    _uri_field(
        f"hf://org/name, hf://datasets/org/name/path, configmap://name/key, https://, {_WRITABLE_FORMS}",
        *(uris.HUB_REPO, uris.HUB_DATA, uris.CONFIG_MAP, uris.HTTPS, *uris.WRITABLE),
    ),
]
CodeUri = Annotated[
    str,
    _uri_field(f"configmap://name/key, https://, {_WRITABLE_FORMS}", uris.CONFIG_MAP, uris.HTTPS, *uris.WRITABLE),
]
ScorerUri = Annotated[
    str,
    _uri_field(
        f"configmap://name/key, http://, https://, {_WRITABLE_FORMS}", uris.CONFIG_MAP, "https?://[^ ]+", *uris.WRITABLE
    ),
]
FunctionName = Annotated[str, Field(max_length=64, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
OutputUri = Annotated[str, _uri_field(_WRITABLE_FORMS, *uris.WRITABLE)]
CacheUri = Annotated[str, _uri_field("pvc://claim/path, /path and ./path", uris.CLAIM, uris.PATH)]
FileName = Annotated[str, Field(max_length=128, pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]*$")]


def too_deep(value: Any, limit: int = MAX_DEPTH) -> str | None:
    """The path to where lists and mappings nest past the limit. It does not recurse, so any depth is safe here."""
    level: list[tuple[tuple[object, ...], Any]] = [((), value)] if isinstance(value, dict | list) else []
    for depth in range(limit):
        level = [
            ((*path, key) if depth < 3 and isinstance(parent, dict) else path, child)
            for path, parent in level
            for key, child in (parent.items() if isinstance(parent, dict) else enumerate(parent))
            if isinstance(child, dict | list)
        ]
        if not level:
            return None
    return ".".join(str(key)[:64] for key in level[0][0])


def depth_problem(field: str, value: Any) -> str | None:
    if (path := too_deep(value)) is None:
        return None
    return f"{'.'.join(filter(None, (field, path)))}: lists and mappings nest more than {MAX_DEPTH} deep. Flatten it."
