"""An axolotl config."""

from finetune_cli.importing import leftovers
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.leftovers import NOT_TEXT, Rule, lacking
from finetune_cli.importing.sections import grpo, model, outputs, sharding, training
from finetune_cli.importing.settings import Settings, is_on, quoted
from finetune_cli.importing.tools.axolotl_data import convert_data

LEFTOVERS = (
    Rule(Kind.REFUSED, NOT_TEXT, "processor_type image_size"),
    Rule(Kind.REFUSED, "this release trains no reward model", "reward_model process_reward_model num_labels"),
    Rule(Kind.REFUSED, "this release trains no diffusion model", "diffusion"),
    Rule(Kind.REFUSED, "this release cannot load GPTQ or 1-bit weights. Name the original", "gptq use_onebitllms"),
    Rule(Kind.REFUSED, "the model needs a patch of axolotl's. Name the original", "llama4_linearized_experts"),
    Rule(
        Kind.REFUSED,
        "no stored or served log-probabilities are learned. Remove the kd_ settings, and give the result "
        "`method: distill` with the teacher's weights, or dataset.teacher with its server",
        "kd_*",
    ),
    Rule(Kind.MISSING, "the job samples by itself. For turns with tools, name them in grpo.tools", "rollout_func"),
    Rule(Kind.MISSING, "weights cannot be chosen by name: all train, or the whole adapter", "unfrozen_parameters"),
    Rule(Kind.MISSING, "the model's config is used as it is", "overrides_of_model_kwargs cls_model_config"),
    Rule(Kind.MISSING, "weights are loaded as they are stored", "model_quantization_config* nvfp4_* dsv4_fp4_*"),
    lacking("quantization-aware training", "qat quantization"),
    lacking("sparse fine-tuning", "llmcompressor"),
    lacking("LISA", "lisa_*"),
    lacking("ReLoRA", "relora relora_* jagged_restart_*"),
    lacking("other way to start an adapter", "peft peft_init_lora_weights peft_layer_replication"),
    lacking("entropy-aware loss", "use_eaft eaft_*"),
    lacking("such learning rate schedule", "cosine_*_lr_ratio lr_quadratic_warmup lr_groups embedding_lr*"),
    lacking("filter on rows", "dataset_exact_deduplication min_sample_len drop_system_message shards shards_idx"),
    lacking("fixed order of rows", "curriculum_sampling"),
    Rule(Kind.DIFFERS, "reasoning is always put in the form that the chat template has for it", "split_thinking"),
    lacking("choice of turns by a field", "message_field_training*"),
    lacking("repair of untrained tokens", "fix_untrained_tokens added_tokens_overrides"),
    Rule(Kind.DIFFERS, "the tokenizer's own is kept", "unk_token"),
    Rule(Kind.DIFFERS, "the end of a turn is taken from the chat template, and always learned", "eot_tokens"),
    Rule(Kind.DIFFERS, "the embeddings grow only as far as the new tokens need", "resize_token_embeddings_to_32x"),
    Rule(Kind.DIFFERS, "transformers' tokenizer and its template are used", "tokenizer_use_mistral_common"),
    Rule(Kind.DIFFERS, "the experts' weights are not quantized, and take more memory", "quantize_moe_experts"),
    leftovers.left_out("there is no adapter, there as here", "lora_r lora_alpha lora_dropout lora_target_*"),
    leftovers.left_out("rows of text do not reach a model's other towers", "freeze_mm_modules"),
    leftovers.left_out("it reaches no row in axolotl; dataset.systemPrompt would", "default_system_message"),
    leftovers.left_out("a job is not stopped for a high loss", "loss_watchdog_*"),
    leftovers.speed(
        """*_attention attn_* batch_flattening chunked_cross_entropy* cut_cross_entropy deepcompile
        dpo_padding_free dpo_use_liger_kernel eval_batch_size experimental_skip_move_to_device expert_parallel_*
        experts_implementation streaming_multipack_buffer_size
        flash_attn_* flash_optimum flex_attn_* fused_attn_kernel gc_* gemma4_hybrid_attn_impl gpu_memory_limit
        heads_k_stride layer_offloading lora_*_kernel lora_on_cpu max_memory multipack_real_batches
        pad_to_sequence_len precompute_ref_log_probs qlora_sharded_model_loading ring_attn_func sample_packing_*
        sdpa_varlen selective_checkpointing tiled_mlp* torchdistx_path unsloth_* use_*kernels use_scattermoe
        use_sonicmoe world_size"""
    ),
    leftovers.preparing(
        """base_model_ignore_patterns dataset_keep_in_memory dataset_prepared_path dataset_processes ds_type
        is_*_derived_model lora_fan_in_fan_out max_packed_sequence_len model_type push_dataset_to_hub
        shuffle_merged_datasets skip_prepare_dataset strict tokenizer_legacy tokenizer_type tokenizer_use_fast
        torch_dtype trust_remote_code type_of_model"""
    ),
    leftovers.saving("auto_resume_from_checkpoints save_first_step saves_per_epoch"),
    leftovers.reporting(
        """comet_* use_comet do_*_eval evals_per_epoch hf_mlflow_log_artifacts mlflow_run_name otel_* use_otel_metrics
        profiler_* use_wandb"""
    ),
)
_HARMLESS_PLUGINS = "CutCrossEntropyPlugin ExpertParallelPlugin KernelsPlugin LigerPlugin SwanLabPlugin"
_OLD_ATTENTION_FLAGS = {"flash_attention": "flash", "sdp_attention": "sdpa", "eager_attention": "eager"}
_PEFT_OPTIONS = {
    "lora_alpha_pattern": "alpha_pattern",
    "lora_rank_pattern": "rank_pattern",
    "lora_target_parameters": "target_parameters",
    "peft_layers_pattern": "layers_pattern",
    "peft_layers_to_transform": "layers_to_transform",
    "peft_trainable_token_indices": "trainable_token_indices",
}


def convert(draft: Draft, settings: Settings, environment: Settings, method: str | None) -> None:
    _convert_model(draft, settings)
    _convert_method(draft, settings)
    _convert_tokens(draft, settings)
    convert_data(draft, settings)
    _convert_training(draft, settings)
    _note_plugins(draft, settings)
    if (recomputes := settings.take("gradient_checkpointing")) is not None:
        draft.put("compute.gradientCheckpointing", is_on(recomputes))
        if "offload" in str(recomputes):
            draft.note(Kind.LEFT_OUT, "gradient_checkpointing", "activations are recomputed, but not offloaded")
    sharding.put_sharding(draft, settings)
    _convert_outputs(draft, settings)


def _convert_method(draft: Draft, settings: Settings) -> None:
    method = settings.word("rl") or "sft"
    draft.put("method", {"ipo": "dpo", "gdpo": "grpo"}.get(method, method), "rl")
    if method in ("dpo", "ipo"):
        beta = settings.section("trl").number("beta", default=settings.number("rl_beta", "dpo_beta", default=0.1))
        draft.put("dpo.beta", beta, "rl_beta")
        draft.put("dpo.lossType", ["ipo"] if method == "ipo" else settings.texts("dpo_loss_type"), "dpo_loss_type")
        for name, read in (
            ("label_smoothing", settings.number),
            ("loss_weights", settings.numbers),
            ("use_weighting", settings.flag),
        ):
            draft.put(f"training.extraArgs.{name}", read(f"dpo_{name}"), f"dpo_{name}")
    elif method == "kto":
        training.put_kto(draft, settings, "rl_beta", "kto_desirable_weight", "kto_undesirable_weight")
    elif method in ("grpo", "gdpo"):
        if method == "gdpo":
            draft.put("training.extraArgs.multi_objective_aggregation", "normalize_then_sum", "rl")
        grpo.convert_grpo(draft, settings.section("trl"), completion_length=256)  # that of the TRL which axolotl pins


def _convert_model(draft: Draft, settings: Settings) -> None:
    model.put_model(draft, settings, "base_model", "revision_of_model", "model_revision")
    for name in ("base_model_config", "tokenizer_config"):
        if settings.text(name) not in (None, settings.peek("base_model")):
            draft.note(Kind.MISSING, name, "the job takes the config and the tokenizer from the model itself")
    for name, kernel in _OLD_ATTENTION_FLAGS.items():
        draft.put("compute.attention", kernel if settings.flag(name) else None)
    model.put_attention(draft, settings, "attn_implementation")

    adapter = settings.word("adapter")
    if adapter in ("lora", "qlora"):
        _convert_lora(draft, settings)
    elif adapter:
        draft.note(Kind.REFUSED, "adapter", f"it is {quoted(adapter)}, but this release has lora and qlora alone")
    options = settings.section("bnb_config_kwargs")
    nested, kind = options.flag("bnb_4bit_use_double_quant"), options.word("bnb_4bit_quant_type")
    model.put_load_in_bits(draft, settings, nested_nf4=nested is not False and kind in (None, "nf4"))


def _convert_lora(draft: Draft, settings: Settings) -> None:
    alpha, dropout = settings.number("lora_alpha", default=8), settings.number("lora_dropout", default=0)
    model.put_lora(draft, settings, settings.count("lora_r", default=8), alpha, dropout, prefix="peft_")
    targets = settings.texts("lora_target_modules")
    targets += [model.ALL_LINEAR] if settings.flag("lora_target_linear") else []
    if not targets and settings.has("lora_target_parameters"):
        text = "an adapter here cannot be on parameters alone, so q_proj and v_proj get one too"
        draft.note(Kind.MISSING, "lora_target_parameters", text)
    model.put_target_modules(draft, "lora_target_modules", targets)
    draft.put("lora.modulesToSave", settings.texts("lora_modules_to_save"), "lora_modules_to_save")
    for name, option in _PEFT_OPTIONS.items():
        draft.put(f"lora.extraArgs.{option}", settings.take(name), name)
    model.put_first_adapter(draft, "lora_model_dir", settings.texts("lora_model_dir"))


def _convert_tokens(draft: Draft, settings: Settings) -> None:
    in_old_form = isinstance(settings.peek("tokens"), dict)  # `tokens` once was what special_tokens is now
    special = settings.section("special_tokens", "tokens") if in_old_form else settings.section("special_tokens")
    for kind in ("bos", "eos", "pad"):
        draft.put(f"tokenizer.specialTokens.{kind}", special.text(f"{kind}_token"))
    if additional := special.texts("additional_special_tokens"):
        draft.note(Kind.DIFFERS, special.path("additional_special_tokens"), "they are added as ordinary tokens")
    draft.put("tokenizer.addTokens", ([] if in_old_form else settings.texts("tokens")) + additional, "tokens")


def _convert_training(draft: Draft, settings: Settings) -> None:
    training.put_length(draft, settings, "num_epochs", default=1)
    _put_batch_size(draft, settings)
    if not settings.has("learning_rate"):
        draft.note(Kind.CHECK, "learning_rate", "axolotl has no default for it, so the job takes its own")
    draft.put("training.learningRate", settings.number("learning_rate"), "learning_rate")
    training.put_scheduler(draft, settings, "lr_scheduler", default="cosine")
    if draft.get("training.scheduler") == "cosine" and (floor := settings.number("cosine_min_lr_ratio")):
        draft.put("training.scheduler", "cosine_with_min_lr")
        draft.put("training.extraArgs.lr_scheduler_kwargs", {"min_lr_rate": floor}, "cosine_min_lr_ratio")
    if not settings.has("warmup_steps") and not settings.has("warmup_ratio"):
        draft.note(Kind.DIFFERS, "warmup_steps", "unset, it is 3% of the steps, which axolotl caps at 100")
    training.put_warmup(draft, settings, default=0.03)
    training.put_optimizer(draft, settings, "optimizer")
    training.put_optimizer_options(draft, settings)
    _put_config_overrides(draft, settings.section("overrides_of_model_config", "model_config"))

    bf16 = None if settings.take("bf16") in (None, "auto") else settings.peek("bf16") == "full" or settings.flag("bf16")
    fp16 = [settings.flag("fp16"), settings.flag("float16")]
    bf16 = settings.flag("bfloat16") or (False if settings.flag("float32") else bf16)
    training.put_precision(draft, bf16=bf16, fp16=any(fp16))


def _put_config_overrides(draft: Draft, overrides: Settings) -> None:
    balances, weight = overrides.flag("output_router_logits"), overrides.number("router_aux_loss_coef")
    if not balances or weight is not None:
        training.put_router_loss(draft, overrides.path("output_router_logits"), weight if balances else None)
    for path, _, _ in overrides.unread():
        draft.note(Kind.MISSING, path, "the model's config is used as it is")
    overrides.skip_rest()


def _put_batch_size(draft: Draft, settings: Settings) -> None:
    micro, total = settings.count("micro_batch_size"), settings.integer("batch_size", minimum=1)
    if total and not settings.has("micro_batch_size"):
        micro = max(1, total // settings.count("gradient_accumulation_steps"))
    accumulation = settings.count("gradient_accumulation_steps", default=max(1, (total or micro) // micro))
    split_rows, split_layers = ("context_parallel_size", "sequence_parallel_degree"), "tensor_parallel_size"
    sharing = settings.count(*split_rows) * settings.count(split_layers)
    if sharing > 1:
        text = "a device here computes whole rows and layers; see if they fit with `finetune plan`"
        draft.note(Kind.CHECK, settings.path(*split_rows, split_layers), text)
    training.put_batch_size(draft, "micro_batch_size", micro, accumulation, devices_per_row=sharing)


def _convert_outputs(draft: Draft, settings: Settings) -> None:
    outputs.put_output(draft, settings, default="model-out")
    if repo := settings.text("hub_model_id"):
        outputs.put_hub(draft, repo, private=True)
    if settings.flag("use_tensorboard"):
        draft.put("reporting.tensorboard", {})
    if settings.peek("wandb_mode") not in ("disabled", "offline") and (project := settings.text("wandb_project")):
        outputs.put_wandb(draft, "wandb_project", project, settings.text("wandb_entity"))
    uri, experiment = settings.text("mlflow_tracking_uri"), settings.text("mlflow_experiment_name")
    if settings.flag("use_mlflow") or uri or experiment:
        outputs.put_mlflow(draft, "mlflow_tracking_uri", uri, experiment)


def _note_plugins(draft: Draft, settings: Settings) -> None:
    for plugin in settings.texts("plugins"):
        name = plugin.rpartition(".")[2]
        if name in _HARMLESS_PLUGINS.split():
            draft.note(Kind.LEFT_OUT, f"plugins ({name})", "it changes speed or reports, not what is learned")
        else:
            draft.note(Kind.MISSING, f"plugins ({name})", "axolotl's plugins do not run here")
