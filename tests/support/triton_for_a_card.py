"""Compiles the Triton kernels that training launches, for a card that is not there. Nothing runs, so no value is right.

Its arguments are a compute capability, such as 90, and names of PARTS. It prints each kernel's shared memory as JSON,
and fails if one does not compile or does not fit the card. It changes torch and Triton, so it is a program of its own.
"""

import json
import math
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITFunction

# A card of each compute capability, and the most shared memory of one block, from CUDA's programming guide.
CARDS = {75: ("Tesla T4", 64), 80: ("NVIDIA A100", 163), 90: ("NVIDIA H100", 227), 100: ("NVIDIA B200", 227)}


def pretend(capability):
    """Returns the shared memory of each kernel, which fills as they are launched."""
    name, limit, compiled = CARDS[capability][0], CARDS[capability][1] * 1024, {}
    properties = {"max_shared_mem": limit, "multiprocessor_count": 100, "warpSize": 32}
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_benchmarker=lambda: None,
        utils=SimpleNamespace(get_device_properties=lambda device: properties),
    )
    triton.runtime.driver.set_active(driver)
    vars(torch.cuda).update(
        get_device_capability=lambda device=None: divmod(capability, 10),
        get_device_name=lambda device=None: name,
        get_device_properties=lambda device=None: SimpleNamespace(
            multi_processor_count=100, shared_memory_per_block_optin=limit
        ),
        device_count=lambda: 1,
        current_device=lambda: 0,
        device=lambda index: nullcontext(),
    )
    launch = JITFunction.run

    def compile_only(self, *arguments, warmup, **options):
        kernel = launch(self, *arguments, warmup=True, **options)
        if kernel.metadata.shared > limit:
            raise OutOfResources(kernel.metadata.shared, limit, f"shared memory of {kernel.name}")
        compiled[kernel.name] = max(compiled.get(kernel.name, 0), kernel.metadata.shared)
        return kernel

    def first_that_fits(self, *arguments, config, **options):
        """Triton passes over a configuration that is too large, so one that fits is enough."""
        if vars(self).get("fits") is self.nargs:
            return [math.inf]
        try:
            self.fn.run(*arguments, **options | config.all_kwargs())
        except OutOfResources:
            return [math.inf]
        self.fits = self.nargs
        return [0]

    JITFunction.run, Autotuner._bench = compile_only, first_that_fits
    Autotuner.check_disk_cache = lambda self, key, configs, benchmark: benchmark()
    return compiled


def _model(model_type, dtype, **changes):
    from tests.support.small_models import small_model

    return small_model(model_type, **{"num_hidden_layers": 1} | changes).to(dtype).train()


def _tokens(count=9):
    return torch.arange(count)[None] % 64


def liger(dtype):
    from finetune_trainer.models.transforms import load_transforms

    for model_type in ("llama", "gemma3_text"):
        model = _model(model_type, dtype, hidden_size=4096, intermediate_size=1792)
        load_transforms()["liger"].apply(SimpleNamespace(model=model))
        model(_tokens()).logits.sum().backward()


def head(dtype):
    from trl.kernels import chunked_logprob
    from trl.trainer.utils import add_fused_lm_head

    chunked_logprob._use_triton = lambda device: True
    # As SFT and DPO, DPO with weighting, and GRPO ask for it. The last has Gemma's soft cap too.
    for more, cap in (((), None), (("log_sum_sq_probs",), None), (("entropy",), 30.0)):
        model = _model("gemma3_text", dtype, final_logit_softcapping=cap)
        add_fused_lm_head(model, outputs=("log_probs", *more))
        model(_tokens(), labels=_tokens(), fused_lm_head=True).loss.backward()


def fla(dtype):
    """With the heads of Qwen3.5, for training and then for generating."""
    from transformers.integrations import hub_kernels

    del hub_kernels._PACKAGE_SUPPORTED_DEVICES["fla"]
    sizes = {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
    model = _model(
        "qwen3_5_text", dtype, num_hidden_layers=2, layer_types=["linear_attention", "full_attention"], **sizes
    )
    model(_tokens(150), use_cache=False).logits.sum().backward()
    with torch.no_grad():
        model(_tokens(1), past_key_values=model.eval()(_tokens(), use_cache=True).past_key_values)


@triton.jit
def _large_product(values, size: triton.language.constexpr):
    places = triton.language.arange(0, size)
    tile = values + places[:, None] * size + places[None, :]
    triton.language.store(tile, triton.language.dot(triton.language.load(tile), triton.language.load(tile + 1)))


def planted(dtype):
    """A kernel that fits an A100, and no T4."""
    _large_product[(1,)](torch.zeros(1, dtype=torch.float32), 128, num_warps=16)


PARTS = {each.__name__: each for each in (liger, head, fla, planted)}

if __name__ == "__main__":
    capability, *parts = sys.argv[1:]
    shared_memory = pretend(int(capability))
    for part in parts:
        PARTS[part](torch.bfloat16 if int(capability) >= 80 else torch.float16)
    print(json.dumps(shared_memory))
