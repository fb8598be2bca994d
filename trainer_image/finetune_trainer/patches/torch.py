"""Private names of torch, and workarounds for it."""

from datetime import timedelta
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map_only as tree_map_only

_UNSAFE_VIEW = torch.ops.aten._unsafe_view.default  # a view in all but its schema


def set_up_compiler() -> None:
    from torch._dynamo import config
    from torch._inductor import config as inductor_config
    from torch.fx.experimental import _config

    config.specialize_float = True  # else it traces each layer twice, to find that an epsilon never changes
    # Two sizes that are equal by chance in the first batch would be taken for one, and compiled again when they part.
    _config.use_duck_shape = False
    inductor_config.fallback_random = True  # dropout then draws what it would uncompiled, so the two can be compared


def set_recompile_limit(graphs: int) -> None:
    torch._dynamo.config.recompile_limit = graphs


def compiler_error() -> type[Exception]:
    from torch._dynamo.exc import TorchDynamoException

    return TorchDynamoException  # type: ignore[no-any-return]


def one_dnn_linear(inputs: Any, weight: Any) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], "")


def temporary_kernels(namespace: str) -> Any:
    """A context with a library in which kernels can be replaced until it ends."""
    from torch.library import _scoped_library

    return _scoped_library(namespace, "IMPL")


def turn_off_cudnn_attention() -> None:
    """Turns it off for the process. torch prefers it on H100 and B200, where it builds a plan for each length.

    It has also given corrupt answers (pytorch#193893) and gradients of NaN (pytorch#196678).
    """
    torch.backends.cuda.enable_cudnn_sdp(False)


def set_default_group_timeout(timeout: timedelta) -> None:
    """A process group that is made with no timeout, as DeepSpeed's are, gets torch's default and not the first's."""
    c10d = torch.distributed.distributed_c10d
    c10d.default_pg_timeout = c10d.default_pg_nccl_timeout = timeout


def exclude_from_ddp(model: Any, names: list[str]) -> None:
    """DDP then neither broadcasts nor reduces the weights of those names."""
    model._ddp_params_and_buffers_to_ignore = [*names, *getattr(model, "_ddp_params_and_buffers_to_ignore", [])]


def restore_scheduler(scheduler: Any, saved: dict[str, Any]) -> None:
    """Takes the position from a state with any number of groups. The groups' learning rates keep their proportions."""
    rates = [saved["_last_lr"][0] * (each / scheduler.base_lrs[0]) for each in scheduler.base_lrs]
    position = {name: saved[name] for name in ("last_epoch", "_step_count")} | {"_last_lr": rates}
    scheduler.load_state_dict(scheduler.state_dict() | position)
    for group, rate in zip(scheduler.optimizer.param_groups, rates, strict=True):
        group["lr"] = rate


def is_view(operation: Any) -> bool:
    return bool(operation.is_view or torch.Tag.inplace_view in operation.tags or operation is _UNSAFE_VIEW)


def is_in_place(operation: Any) -> bool:
    return bool(operation._schema.is_mutable)


def is_grouped_mm(operation: Any) -> bool:
    return operation is torch.ops.aten._grouped_mm.default


def mix_in(module: torch.nn.Module, mixin: type) -> None:
    """Gives a built module the mixin's methods. Unlike a patched instance, it can still be copied and compiled."""
    stock: type = type(module)
    if mixin not in stock.__mro__:
        module.__class__ = _subclass(stock, mixin)


@cache
def _subclass(stock: type, mixin: type) -> type:
    """The subclass keeps the name, by which transformers and DeepSpeed tell modules apart."""
    return type(stock.__name__, (mixin, stock), {"__module__": stock.__module__})
