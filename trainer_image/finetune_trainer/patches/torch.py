"""Private names of torch, and workarounds for it."""

from typing import Any

import torch


def set_up_compiler() -> None:
    from torch._dynamo import config
    from torch._inductor import config as inductor_config
    from torch.fx.experimental import _config

    config.specialize_float = True  # else it traces each layer twice, to find that an epsilon never changes
    # Two sizes that are equal by chance in the first batch would be taken for one, and compiled again when they part.
    _config.use_duck_shape = False
    inductor_config.fallback_random = True  # dropout then draws what it would uncompiled, so the proof can compare it


def compiler_error() -> type[Exception]:
    from torch._dynamo.exc import TorchDynamoException

    return TorchDynamoException  # type: ignore[no-any-return]


def one_dnn_linear(inputs: Any, weight: Any) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], "")


def temporary_kernels(namespace: str) -> Any:
    """A context with a library of kernels, which are taken back at its end."""
    from torch.library import _scoped_library

    return _scoped_library(namespace, "IMPL")


def turn_off_cudnn_attention() -> None:
    """For the whole process. torch prefers that kernel on H100 and B200, where it builds a plan for each length.

    It has also given corrupt answers (pytorch#193893) and gradients of NaN (pytorch#196678).
    """
    torch.backends.cuda.enable_cudnn_sdp(False)
