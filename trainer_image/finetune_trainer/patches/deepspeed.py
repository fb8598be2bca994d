"""Private names of DeepSpeed, and workarounds for it. Importing this does not load it."""

from typing import Any


def init_deepspeed_distributed(backend: str, **options: Any) -> None:
    """Starts DeepSpeed's communication without its shared-memory op, which it would compile on the spot."""
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed(backend, auto_mpi_discovery=False, verbose=False, **options)


def register_cpu_adam_op(module: Any) -> None:
    """Gives DeepSpeed a build of its CPU Adam, which it would else compile on the spot."""
    from deepspeed.ops.op_builder import CPUAdamBuilder

    CPUAdamBuilder._loaded_ops["cpu_adam"] = module


def relink_round_robin_weights(zero: Any) -> None:
    """ZeRO links the weights to its partitions in the model's order, even where it has dealt them out round-robin."""
    if getattr(zero, "round_robin_gradients", False):
        in_order, zero.bit16_groups = zero.bit16_groups, zero.round_robin_bit16_groups
        zero._link_all_hp_params()
        zero.bit16_groups = in_order


def link_optimizer_state(zero: Any) -> None:
    """Links each weight to its slice of the optimizer's state, which ZeRO-1 and 2 do only after a step."""
    zero._lazy_init_hp_params_optimizer_state()


def optimizer_of_sub_group(zero_3: Any, number: int) -> Any:
    return zero_3._sub_group_optimizer(number)
