"""Kubernetes quantities."""

import re

MIB = 2**20
GIB = 2**30
_UNITS: dict[str, float] = {"": 1, "n": 1e-9, "u": 1e-6, "m": 1e-3}
_UNITS |= {prefix: 1000**power for power, prefix in enumerate("kMGTPE", start=1)}
_UNITS |= {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", start=1)}


def parse_quantity(quantity: str | float) -> float:
    if not isinstance(quantity, str):
        return quantity
    unit = re.sub(r"^[0-9.]+([eE][-+]?[0-9]+)?", "", quantity)
    return float(quantity.removesuffix(unit)) * _UNITS[unit]


def format_bytes(size: float) -> str:
    """A quantity of at least `size` bytes."""
    mebibytes = -(-int(size) // MIB)
    return f"{mebibytes // 1024}Gi" if mebibytes % 1024 == 0 else f"{mebibytes}Mi"


def describe_bytes(size: float) -> str:
    return f"{size / GIB:,.1f} GiB" if size >= GIB else f"{size / MIB:.0f} MiB"
