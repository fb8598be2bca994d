"""Importing this changes torch for good, as the bridge does, so only a process of its own may."""

import functools
import os
import sys
from types import ModuleType

import torch

from habana_frameworks import note
from habana_frameworks.torch import fused

CARD_BYTES, PEAK_BYTES = 94 * 2**30, 123_456_789


def _module(name, **members):
    module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}")
    vars(module).update(members, __path__=[])
    parent, _, child = module.__name__.rpartition(".")
    setattr(sys.modules[parent], child, module)
    return module


def _mark_step(device_str="", sync=False):
    note("mark_step")


def _initialize_distributed_hpu(world_size=None, rank=None, local_rank=None):
    note("initialize_distributed_hpu", lazy=os.environ.get("PT_HPU_LAZY_MODE"))


def _over_gloo(init_process_group):
    @functools.wraps(init_process_group)
    def init(backend, **options):
        note("init_process_group", backend=backend)
        init_process_group("gloo", **options)

    return init


def _hpu_backend(graph_module, example_inputs, **kwargs):
    note("hpu_backend")
    return torch._dynamo.lookup_backend("aot_eager")(graph_module, example_inputs)


torch.hpu = _module(
    "hpu",
    Stream=type("Stream", (), {}),  # torch.compile looks these two up
    Event=type("Event", (), {}),
    is_available=lambda: True,
    device_count=lambda: 4,
    current_device=lambda: 0,
    manual_seed_all=lambda seed: None,
    mem_get_info=lambda device=None: (CARD_BYTES - PEAK_BYTES, CARD_BYTES),
    max_memory_allocated=lambda device=None: PEAK_BYTES,
)
_module("core", mark_step=_mark_step)
_module("distributed")
_module("distributed.hccl", initialize_distributed_hpu=_initialize_distributed_hpu)
_module("hpex")
_module("hpex.kernels", FusedSDPA=fused.FusedSDPA)
_module("hpex.normalization", FusedClipNorm=fused.FusedClipNorm)
_module("hpex.optimizers", FusedAdamW=fused.FusedAdamW)
torch.distributed.init_process_group = _over_gloo(torch.distributed.init_process_group)
torch._dynamo.register_backend(_hpu_backend, name="hpu_backend")
