"""DeepSpeed's CPU Adam for an optimizer that is offloaded, where the image has it for this processor."""

import importlib.util
import os
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from finetune_api.reasons import gist
from finetune_api.status.reports import Transform
from finetune_trainer.loop.context import Context
from finetune_trainer.patches.deepspeed import register_cpu_adam_op

_BUILDS = "/opt/finetune/cpu-adam"  # trainer_image/build-cpu-adam.sh makes them


def use_cpu_adam(context: Context, trainer: Any) -> Transform:
    """On every rank or on none, so that a checkpoint's shards are alike."""
    arguments = trainer.args
    if context.plan.offload == "none":
        why_not: str | None = "The optimizer is not offloaded."
    elif context.spec.training.optimizer != "adamw":
        why_not = "The optimizer is not adamw."
    else:
        why_not = next(filter(None, context.group.gather(_load())), None)
    if why_not is None:
        from deepspeed.ops.adam import DeepSpeedCPUAdam  # no subclass, since ZeRO's short cuts look for this very one

        betas = arguments.adam_beta1, arguments.adam_beta2
        options = {"lr": arguments.learning_rate, "betas": betas, "eps": arguments.adam_epsilon}
        trainer.optimizer_cls_and_kwargs = DeepSpeedCPUAdam, options
        register_optimizer_step_pre_hook(_take_over_from_torch)
    return Transform(name="cpuAdam", applied=why_not is None, reason=why_not)


def _load() -> str | None:
    """Returns why it cannot be used."""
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
        return f"Dropped: {gist(error, 180)}"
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


def _take_over_from_torch(optimizer: Any, *_: Any) -> None:
    """A checkpoint may hold the state of torch's AdamW, which counts steps in tensors and lacks this setting."""
    if hasattr(optimizer, "ds_opt_adam"):
        for group in optimizer.param_groups:
            group.setdefault("bias_correction", True)
        for state in filter(None, optimizer.state.values()):
            state["step"] = int(state["step"])
