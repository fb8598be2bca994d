"""Transforms of what the host's processors compute. They check their own kernels, with no model."""

import importlib.util
import os
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from finetune_api.reasons import gist
from finetune_trainer.models.transforms import DROPPED, ModelTransform, Target
from finetune_trainer.patches import one_dnn
from finetune_trainer.patches.deepspeed import register_cpu_adam_op

_BUILDS = "/opt/finetune/cpu-adam"  # trainer_image/build-cpu-adam.sh makes them


class OneDnn(ModelTransform):
    """oneDNN's matrix products for the rest of the process, where torch's own leave AVX-512 unused."""

    needs_check, is_for_inference = False, True

    def why_not(self, target: Target) -> str | None:
        if not target.device.traits.is_host:
            return "The device is not a CPU."
        return one_dnn.why_not() if target.device.precision == "fp32" else "torch uses it unasked in 16 bits."

    def apply(self, target: Target) -> None:
        one_dnn.keep_multiplying()


class CpuAdam(ModelTransform):
    """DeepSpeed's CPU Adam for an optimizer that is offloaded, where the image has it for this processor."""

    needs_check = False

    def why_not(self, target: Target) -> str | None:
        if target.plan.offload == "none":
            return "The optimizer is not offloaded."
        return _load_cpu_adam() if target.device.spec.training.optimizer == "adamw" else "The optimizer is not adamw."

    def apply(self, target: Target) -> None:
        from deepspeed.ops.adam import DeepSpeedCPUAdam  # no subclass, since ZeRO's short cuts look for this very one

        arguments = target.trainer.args
        betas = arguments.adam_beta1, arguments.adam_beta2
        options = {"lr": arguments.learning_rate, "betas": betas, "eps": arguments.adam_epsilon}
        target.trainer.optimizer_cls_and_kwargs = DeepSpeedCPUAdam, options
        register_optimizer_step_pre_hook(_convert_torch_state)


def _load_cpu_adam() -> str | None:
    """Loads the build and compares it with torch's AdamW. Returns why it cannot be used, or None."""
    capability = torch.backends.cpu.get_cpu_capability()
    path = Path(os.environ.get("FINETUNE_CPU_ADAM", _BUILDS), capability, "cpu_adam.so")
    if not path.exists():
        return f"This image has no CPU Adam for {capability} processors."
    try:
        spec: Any = importlib.util.spec_from_file_location("cpu_adam", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        register_cpu_adam_op(module)
        torch.testing.assert_close(*_weights_after_a_few_steps(), atol=1e-5, rtol=1e-4)
    except Exception as error:  # a build for another torch may fail in any way
        return DROPPED + gist(error, 180)
    return None


def _weights_after_a_few_steps() -> list[torch.Tensor]:
    from deepspeed.ops.adam import DeepSpeedCPUAdam

    results = []
    for kind in (DeepSpeedCPUAdam, torch.optim.AdamW):
        weight, *gradients = torch.randn(4, 1003, generator=torch.Generator().manual_seed(0))
        optimizer = kind([weight], lr=0.01, weight_decay=0.1)
        for gradient in gradients:
            weight.grad = gradient
            optimizer.step()
        results.append(weight)
    return results


def _convert_torch_state(optimizer: Any, *_: Any) -> None:
    """A checkpoint may hold the state of torch's AdamW, which counts steps in tensors and lacks this setting."""
    if hasattr(optimizer, "ds_opt_adam"):
        for group in optimizer.param_groups:
            group.setdefault("bias_correction", True)
        for state in filter(None, optimizer.state.values()):
            state["step"] = int(state["step"])
