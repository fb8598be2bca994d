"""What it means to go without each of axolotl's other settings."""

from finetune_cli.importing import leftovers
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.leftovers import NOT_TEXT, Rule, lacking
from finetune_cli.importing.settings import Settings

LEFTOVERS = (
    Rule(Kind.REFUSED, NOT_TEXT, "processor_type image_size"),
    Rule(Kind.REFUSED, "this release trains no reward model", "reward_model process_reward_model num_labels"),
    Rule(Kind.REFUSED, "this release trains no diffusion model", "diffusion"),
    Rule(Kind.REFUSED, "this release starts from a model's trained weights", "reinit_weights"),
    Rule(Kind.REFUSED, "this release cannot load GPTQ or 1-bit weights. Name the original", "gptq use_onebitllms"),
    Rule(Kind.REFUSED, "the model needs a patch of axolotl's. Name the original", "llama4_linearized_experts"),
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
    lacking("reference that follows the model", "sync_ref_model ref_model_*"),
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


def note_plugins(draft: Draft, settings: Settings) -> None:
    for plugin in settings.texts("plugins"):
        name = plugin.rpartition(".")[2]
        if name in _HARMLESS_PLUGINS.split():
            draft.note(Kind.LEFT_OUT, f"plugins ({name})", "it changes speed or reports, not what is learned")
        else:
            draft.note(Kind.MISSING, f"plugins ({name})", "axolotl's plugins do not run here")
