"""A LLaMA-Factory config."""

from finetune_cli.importing import leftovers
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.leftovers import Rule, lacking
from finetune_cli.importing.sections import model, outputs, sharding, tokenizer, training
from finetune_cli.importing.settings import Settings, quoted
from finetune_cli.importing.tools.llama_factory_data import convert_data

LEFTOVERS = (
    Rule(Kind.REFUSED, "this release cannot change a model's architecture", "mixture_of_depths use_llama_pro"),
    Rule(Kind.MISSING, "every assistant turn is learned here, not the last alone", "mask_history"),
    Rule(Kind.MISSING, "the reference here is the model as it starts", "ref_model ref_model_*"),
    lacking("GaLore", "use_galore galore_*"),
    lacking("APOLLO", "use_apollo apollo_*"),
    lacking("BAdam", "use_badam badam_*"),
    lacking("Adam-mini", "use_adam_mini"),
    lacking("Muon", "use_muon"),
    lacking("PiSSA", "pissa_*"),
    lacking("such loss", "use_asft_loss asft_* use_eaft_loss eaft_* pref_ftx pref_bco_weight"),
    lacking("Megatron packing", "use_packed_sequences"),
    lacking("shifted attention", "shift_attn"),
    lacking("interleaving of data sets", "interleave_probs"),
    lacking("descriptions of new tokens", "new_special_tokens_config init_special_tokens"),
    Rule(Kind.MISSING, "the experts are not computed on the CPU here, so they must fit the devices", "use_kt kt_*"),
    Rule(Kind.DIFFERS, "the chat template decides", "enable_thinking preserve_thinking tool_format", even_if_off=True),
    Rule(Kind.DIFFERS, "the optimizer keeps its state in fp32 here", "pure_bf16"),
    leftovers.left_out(
        "rows of text do not reach a model's other towers",
        "image_* video_* audio_* media_dir freeze_vision_tower freeze_multi_modal_projector",
    ),
    leftovers.left_out("it is for another finetuning_type", "lora_* freeze_trainable_* freeze_extra_modules oft_*"),
    lacking("way to freeze the language model", "freeze_language_model"),
    leftovers.speed(
        """*_parallel apply_rope_fusion bias_activation_fusion enable_liger_kernel moe_grouped_gemm
        moe_token_dispatcher_type overlap_* recompute_* upcast_* use_distributed_optimizer use_kv_cache use_mca
        use_megatron_bridge use_reentrant_gc use_unsloth* use_v1_kernels"""
    ),
    leftovers.preparing(
        "buffer_size data_shared_file_system resize_vocab tokenized_path use_fast_tokenizer file_sha1 *_hub_url"
    ),
    leftovers.saving("export_*"),
    leftovers.reporting("compute_accuracy plot_loss predict_with_generate print_param_status"),
)


def convert(draft: Draft, settings: Settings, environment: Settings, method: str | None) -> None:
    stage = settings.word("stage") or "sft"
    draft.put("method", "sft" if stage == "pt" else stage, "stage")
    if settings.flag("do_train") is False or (settings.flag("do_predict") and not settings.flag("do_train")):
        draft.note(Kind.REFUSED, "do_train", "it is not true, so this config trains nothing")
    _convert_model(draft, settings)
    _convert_tokenizer(draft, settings, stage)
    convert_data(draft, settings, stage)
    training.convert_trainer_arguments(draft, settings, learning_rate=5e-5)
    training.put_precision(
        draft, bf16=bool(settings.flag("bf16") or settings.peek("pure_bf16")), fp16=settings.flag("fp16")
    )
    draft.put("training.extraArgs.loss_type", "dft" if settings.flag("use_dft_loss") else None, "use_dft_loss")
    training.put_router_loss(draft, "moe_aux_loss_coef", settings.number("moe_aux_loss_coef"))
    if stage == "dpo":
        convert_dpo(draft, settings)
    elif stage == "kto":
        training.put_kto(draft, settings, "pref_beta", "kto_chosen_weight", "kto_rejected_weight")
        _note_the_reference(draft)

    draft.put("compute.gradientCheckpointing", settings.flag("gradient_checkpointing"))
    if (disabled := settings.flag("disable_gradient_checkpointing")) is not None:
        draft.put("compute.gradientCheckpointing", not disabled)
    sharding.put_sharding(draft, settings)
    outputs.convert_trainer_outputs(draft, settings, environment, wandb_project="llamafactory")


def convert_dpo(draft: Draft, settings: Settings) -> None:
    loss = settings.word("pref_loss") or "sigmoid"
    if loss not in ("sigmoid", "hinge", "ipo"):
        draft.note(
            Kind.REFUSED, "pref_loss", f"it is {quoted(loss)}, but this release has sigmoid, hinge and ipo alone"
        )
    draft.put("dpo.beta", settings.number("pref_beta", "dpo_beta", default=0.1), "pref_beta")
    draft.put("dpo.lossType", [loss], "pref_loss")
    smoothing = settings.number("dpo_label_smoothing") or None
    draft.put("training.extraArgs.label_smoothing", smoothing, "dpo_label_smoothing")
    training.put_extra_args(draft, settings, numbers="ld_alpha")
    _note_the_reference(draft)


def _note_the_reference(draft: Draft) -> None:
    if draft.get("lora.from"):
        text = "the reference here is the model with this adapter, and there the model without it"
        draft.note(Kind.MISSING, "adapter_name_or_path", text)


def _convert_model(draft: Draft, settings: Settings) -> None:
    model.put_model(draft, settings, "model_name_or_path", "model_revision")
    model.put_attention(draft, settings, "flash_attn")
    tuning = settings.word("finetuning_type") or "lora"
    if tuning == "lora":
        rank = settings.count("lora_rank", default=8)
        alpha, dropout = settings.number("lora_alpha") or 2 * rank, settings.number("lora_dropout", default=0)
        model.put_lora(draft, settings, rank, alpha, dropout)
        targets = settings.texts("lora_target", separator=",")
        model.put_target_modules(draft, "lora_target", [model.ALL_LINEAR] if targets in ([], ["all"]) else targets)
        draft.put("lora.modulesToSave", settings.texts("additional_target", separator=","), "additional_target")
    elif tuning != "full":
        draft.note(Kind.REFUSED, "finetuning_type", f"it is {quoted(tuning)}, but this release has lora and full alone")

    adapters = settings.texts("adapter_name_or_path", separator=",")
    if settings.flag("create_new_adapter") and adapters:
        text = "the old adapter cannot be merged before training. Merge it, and name the result as the model"
        draft.note(Kind.REFUSED, "create_new_adapter", text)
    model.put_first_adapter(draft, "adapter_name_or_path", adapters)

    library, kind = settings.word("quantization_method") or "bnb", settings.word("quantization_type") or "nf4"
    nested = settings.flag("double_quantization") is not False
    bits = settings.integer("quantization_bit")
    if bits and library not in ("bnb", "bitsandbytes"):
        draft.note(Kind.DIFFERS, "quantization_method", f"bitsandbytes takes the place of {quoted(library)}")
    if tuning in ("lora", "full"):
        model.put_quantization(draft, "quantization_bit", bits, nested_nf4=nested and kind == "nf4")


def _convert_tokenizer(draft: Draft, settings: Settings, stage: str) -> None:
    special = settings.texts("add_special_tokens", "new_special_tokens", separator=",")
    if special:
        draft.note(Kind.DIFFERS, "add_special_tokens", "they are added as ordinary tokens")
    draft.put("tokenizer.addTokens", settings.texts("add_tokens", separator=",") + special, "add_tokens")
    template = settings.word("template")
    if stage == "pt":
        return
    draft.put("dataset.template", "plain" if template in ("empty", "alpaca") else "chat" if template else None)
    draft.put("dataset.systemPrompt", settings.text("default_system"))
    if template in ("empty", "alpaca"):
        text = "rows with an instruction get the Alpaca prompt, and others none. Compare with `finetune data`"
        draft.note(Kind.DIFFERS, "template", text)
    elif template:
        tokenizer.put_chat_format(draft, "template", template)
        draft.put("tokenizer.specialTokens.eos", tokenizer.END_OF_TURN.get(template))
