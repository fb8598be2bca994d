"""Which fields of TRL's SFTConfig a user may set through extraArgs."""

import json

from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec

_OWNED_BY = {
    "model.trustRemoteCode": "trust_remote_code",
    "model": "model_init_kwargs",
    "tokenizer": "chat_template_path eos_token pad_token",
    "dataset.maxLength": "max_length max_seq_length truncation_mode",
    "dataset.packing": "packing packing_strategy",
    "dataset.columns": "dataset_text_field",
    "dataset.lossOn": "completion_only_loss assistant_only_loss",
    "training.epochs": "num_train_epochs",
    "training.maxSteps": "max_steps",
    "training.globalBatchSize": "gradient_accumulation_steps",
    "training.learningRate": "learning_rate",
    "training.scheduler": "lr_scheduler_type",
    "training.warmupSteps or warmupRatio": "warmup_steps warmup_ratio",
    "training.optimizer": "optim",
    "training.weightDecay": "weight_decay",
    "training.maxGradNorm": "max_grad_norm",
    "training.precision": "bf16 fp16 bf16_full_eval fp16_full_eval",
    "training.seed": "seed data_seed",
    "runName": "run_name",
    "output.uri": "output_dir",
    "compute.accelerator": "use_cpu ddp_backend local_rank",
    "compute.microBatchSize": "per_device_train_batch_size per_device_eval_batch_size auto_find_batch_size",
    "compute.gradientCheckpointing": "gradient_checkpointing activation_checkpointing",
    "deepspeed": "deepspeed fsdp fsdp_config parallelism_config accelerator_config",
    "checkpoints": "save_strategy save_steps save_total_limit save_only_model save_on_each_node enable_jit_checkpoint "
    "resume_from_checkpoint ignore_data_skip restore_callback_states_from_checkpoint",
    "checkpoints.useBest": "load_best_model_at_end metric_for_best_model greater_is_better",
    "reporting": "logging_strategy logging_steps logging_first_step logging_nan_inf_filter report_to eval_strategy "
    "evaluation_strategy eval_steps eval_delay eval_on_start",
    "secrets.huggingFace": "hub_token",
}
OWNERS = {argument: field for field, arguments in _OWNED_BY.items() for argument in arguments.split()}

# The trainer prepares, orders, evaluates and delivers by itself, so these would be accepted and ignored.
_WITHOUT_EFFECT = """
    average_tokens_across_devices batch_eval_metrics dataloader_drop_last dataloader_in_order dataset_kwargs
    dataset_num_proc disable_tqdm do_eval do_predict do_train eval_accumulation_steps eval_do_concat_batches
    eval_packing eval_use_gather_object group_by_length hub_always_push hub_model_id hub_private_repo hub_revision
    hub_strategy include_for_metrics label_names length_column_name prediction_loss_only
    project push_to_hub remove_unused_columns shuffle_dataset trackio_bucket_id trackio_space_id
    trackio_static_space_id train_sampling_strategy
"""
WITHOUT_EFFECT = frozenset(_WITHOUT_EFFECT.split())

# These change the weights that come out, so they are part of what is trained.
_CHANGE_THE_RESULT = """
    adam_beta1 adam_beta2 adam_epsilon label_smoothing_factor loss_type lr_scheduler_kwargs neftune_noise_alpha
    optim_args optim_target_modules router_aux_loss_coef
"""
CHANGE_THE_RESULT = frozenset(_CHANGE_THE_RESULT.split())


def check_extra_args(spec: JobSpec) -> None:
    """Refuses what can be refused without TRL at hand; prepare checks the rest against SFTConfig itself."""
    for section, arguments in (("training", spec.training.extra_args), ("compute", spec.compute.extra_args)):
        for name, value in arguments.items():
            if name in OWNERS:
                cure = f"set {OWNERS[name]} instead"
            elif name in WITHOUT_EFFECT:
                cure = "the trainer does that part of TRL's work itself, so remove it"
            elif section == "compute" and name in CHANGE_THE_RESULT:
                cure = "it changes the result, so move it to training.extraArgs"
            else:
                continue
            shown = "" if name == "hub_token" else f" is {json.dumps(value)[:100]}"
            raise JobError(Reason.INVALID_SPEC, f"{section}.extraArgs.{name}{shown}: {cure}.")
