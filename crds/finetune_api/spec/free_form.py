"""The limit on free-form fields, which the CRD's schema cannot see into."""

from typing import Any

MAX_DEPTH = 64


def too_deep(value: Any) -> str | None:
    """The path to where lists and mappings nest past the limit. It does not recurse, so any depth is safe here."""
    level: list[tuple[tuple[object, ...], Any]] = [((), value)] if isinstance(value, dict | list) else []
    for depth in range(MAX_DEPTH):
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
