"""Private names of DeepSpeed, and workarounds for it."""

from typing import Any


def give_deepspeed_its_op(cpu_adam: Any) -> None:
    """It would compile one on the spot."""
    from deepspeed.ops.op_builder import CPUAdamBuilder

    CPUAdamBuilder._loaded_ops["cpu_adam"] = cpu_adam
