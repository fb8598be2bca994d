"""Which fields of TRL's and PEFT's configs a user may set through extraArgs."""

import json
from fnmatch import fnmatchcase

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
    disable_dropout discopop_tau f_alpha_divergence_coef f_divergence_type label_smoothing ld_alpha loss_weights
    use_weighting
    beta cast_lm_head_to_fp32 delta entropy_coef epsilon epsilon_high generation_kwargs importance_sampling_level
    mask_truncated_completions min_p multi_objective_aggregation off_policy_mask_threshold repetition_penalty
    sapo_temperature_neg sapo_temperature_pos scale_rewards temperature top_entropy_quantile top_k top_p
    use_bias_correction_kl vespo_k_neg vespo_k_pos vespo_lambda_neg vespo_lambda_pos
"""
CHANGE_THE_RESULT = frozenset(_CHANGE_THE_RESULT.split())

_LORA_OWNERS = {
    "r": "lora.r",
    "lora_alpha": "lora.alpha",
    "lora_dropout": "lora.dropout",
    "target_modules": "lora.targetModules",
    "modules_to_save": "lora.modulesToSave",
    "base_model_name_or_path": "model.uri",
    "revision": "model.revision",
}
_LORA_SET_BY_THE_TRAINER = "auto_mapping ensure_weight_tying inference_mode peft_type peft_version task_type"
_LORA_UNUSABLE = {
    "the trainer reads no rows to start an adapter": "astra_config corda_config eva_config lora_ga_config",
    "the adapter would no longer belong to model.uri as it is stored": "layer_replication loftq_config kasa_config",
    "the trainer's loss would not see it": "alora_invocation_tokens arrow_config monteclora_config "
    "trainable_token_indices",
    "the trainer runs neither Megatron nor GPTQ models": "megatron_config qalora_group_size use_qalora",
}
_PLAIN_STARTS = (True, False, "gaussian", "orthogonal")


def unusable_lora_argument(name: str, value: object) -> str | None:
    """Why the trainer cannot do what this field of LoraConfig asks for."""
    if name == "init_lora_weights" and value not in _PLAIN_STARTS:
        return "only true, false, gaussian and orthogonal leave the base model as it is and need no rows"
    return next((why for why, names in _LORA_UNUSABLE.items() if name in names.split()), None)


def _cure_for_the_method(spec: JobSpec, name: str, value: object) -> str | None:
    if spec.grpo and spec.first_adapter and name == "beta" and value:
        return "the penalty would lead away from the adapter in lora.from; merge that, and name the result in model.uri"
    refused = spec.method_traits.refused_args.items()
    return next((cure for cure, names in refused if any(fnmatchcase(name, each) for each in names.split())), None)


def check_extra_args(spec: JobSpec) -> None:
    """Refuses what can be refused without the libraries at hand; prepare checks the rest against their classes."""
    for name, value in spec.lora.extra_args.items() if spec.lora else ():
        if name in _LORA_OWNERS:
            cure = f"set {_LORA_OWNERS[name]} instead"
        elif name in _LORA_SET_BY_THE_TRAINER.split():
            cure = "the trainer sets that itself, so remove it"
        elif why := unusable_lora_argument(name, value):
            cure = f"{why}, so remove it"
        else:
            continue
        raise JobError(Reason.INVALID_SPEC, f"lora.extraArgs.{name} is {json.dumps(value)[:100]}: {cure}.")
    for section, arguments in spec.extra_args_by_section.items():
        for name, value in arguments.items():
            if name in OWNERS:
                cure = f"set {OWNERS[name]} instead"
            elif found := _cure_for_the_method(spec, name, value):
                cure = found
            elif name in WITHOUT_EFFECT:
                cure = "the trainer does that part of TRL's work itself, so remove it"
            elif section == "compute" and name in CHANGE_THE_RESULT:
                cure = "it changes the result, so move it to training.extraArgs"
            else:
                continue
            shown = "" if name == "hub_token" else f" is {json.dumps(value)[:100]}"
            raise JobError(Reason.INVALID_SPEC, f"{section}.extraArgs.{name}{shown}: {cure}.")
