"""The DeepSpeed JSON of a plan."""

from finetune_api.base import Json
from finetune_api.spec import JobSpec
from finetune_api.status.plan import Plan
from finetune_operator.planning.deepspeed_input import DeepSpeedOverrides, merged


def deepspeed_config(spec: JobSpec, plan: Plan, overrides: DeepSpeedOverrides) -> Json | None:
    """The content of deepspeed.json, or None at stage 0, which is plain DDP. transformers fills in each "auto"."""
    if not plan.layout.engine.reads_deepspeed_config:
        return None
    on_device = not spec.compute.device.is_host
    zero: Json = {"overlap_comm": on_device, "contiguous_gradients": True, "reduce_bucket_size": "auto"}
    if plan.layout.shards_weights:
        zero |= {"stage3_prefetch_bucket_size": "auto", "stage3_param_persistence_threshold": "auto"}
    if plan.offload != "none":
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": on_device}
    if plan.offload == "all":
        zero["offload_param"] = {"device": "cpu", "pin_memory": on_device}
    suggested = {
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,  # the trainer chooses that one, where its image has it
        "zero_allow_untested_optimizer": True,
    }

    owned: Json = {
        "train_micro_batch_size_per_gpu": plan.micro_batch_size,
        "gradient_accumulation_steps": plan.gradient_accumulation,
        "train_batch_size": "auto",  # counts the filler rows of a step that does not divide evenly
        "gradient_clipping": spec.training.max_grad_norm,
        "bf16": {"enabled": "auto"},
        "fp16": {"enabled": "auto"},
        "zero_optimization": {"stage": plan.stage},
    }
    if plan.layout.shards_weights:  # without it, training ends well and writes no model
        owned["zero_optimization"]["stage3_gather_16bit_weights_on_model_save"] = True

    # Those two sections agree with `training`. Built by transformers, they act the same at every stage.
    theirs = {key: value for key, value in overrides.config.items() if key not in ("optimizer", "scheduler")}
    return merged(merged(suggested, theirs), owned)
