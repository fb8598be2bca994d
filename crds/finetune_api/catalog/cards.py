"""The makers' figures for their cards."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    """An accelerator's memory and peak speeds, from which a run's time is forecast."""

    name: str
    accelerator: str
    gigabytes: int
    operations: float  # a second, dense, in bf16 or else fp16
    bandwidth: float  # of its memory, in bytes a second


# Of cards with the same memory, the first is the one that is assumed.
CARDS = (
    Card("H100", "nvidia", 80, 989e12, 3.35e12),
    Card("H100 PCIe", "nvidia", 80, 756e12, 2.0e12),
    Card("H100 NVL", "nvidia", 94, 835e12, 3.9e12),
    Card("H200", "nvidia", 141, 989e12, 4.8e12),
    Card("H200 NVL", "nvidia", 141, 835e12, 4.8e12),
    Card("GH200", "nvidia", 96, 989e12, 4.0e12),
    Card("B200", "nvidia", 180, 2250e12, 7.7e12),
    Card("GB200", "nvidia", 186, 2500e12, 8.0e12),
    Card("B300", "nvidia", 270, 2250e12, 7.7e12),
    Card("A100", "nvidia", 40, 312e12, 1.555e12),
    Card("A100 80GB", "nvidia", 80, 312e12, 2.0e12),
    Card("L40S", "nvidia", 45, 362e12, 0.864e12),
    Card("L40", "nvidia", 45, 181e12, 0.864e12),
    Card("A40", "nvidia", 45, 150e12, 0.696e12),
    Card("L4", "nvidia", 22, 121e12, 0.3e12),
    Card("A10", "nvidia", 22, 125e12, 0.6e12),
    Card("A10G", "nvidia", 22, 70e12, 0.6e12),
    Card("RTX 4090", "nvidia", 24, 165e12, 1.0e12),
    Card("T4", "nvidia", 15, 65e12, 0.32e12),
    Card("V100", "nvidia", 32, 125e12, 0.9e12),
    Card("Gaudi2", "gaudi", 96, 432e12, 2.45e12),
    Card("Gaudi3", "gaudi", 128, 1678e12, 3.7e12),
)


def card_named(text: str) -> Card | None:
    """From a driver's name for it or a node's label, such as NVIDIA-A100-SXM4-80GB."""
    words = set(re.findall(r"[a-z0-9]+", text.lower()))
    fitting = [card for card in CARDS if words >= set(card.name.lower().split())]
    return max(fitting, key=lambda card: len(card.name), default=None)
