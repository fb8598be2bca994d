"""A config for LLaMA-Factory's v1 trainer, which has other names and defaults than its first."""

from finetune_api.base import Json
from finetune_cli.importing import leftovers
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.leftovers import lacking
from finetune_cli.importing.locations import find, hub_or_path_uri, input_uri, read_mapping
from finetune_cli.importing.sections import dataset, model, outputs, sharding, training
from finetune_cli.importing.settings import Settings, quoted
from finetune_cli.importing.tools.llama_factory import convert_dpo

LEFTOVERS = (
    lacking("such optimizer or schedule", "optim_config lr_scheduler_config"),
    lacking("such loss", "pref_ftx"),
    leftovers.speed("batching_* cp_mode dcp_path dist_timeout ep_* init_config kernel_config"),
    leftovers.saving("save_ckpt_as_hf save_epochs"),
    leftovers.left_out("it is for sampling, not training", "max_new_tokens sample_backend"),
)
_FORMATS = {"alpaca": "alpaca", "sharegpt": "chat", "pair": "preference"}


def convert(draft: Draft, settings: Settings, environment: Settings, method: str | None) -> None:
    _convert_model(draft, settings)
    sources = _sources(draft, settings, "train_dataset")
    dataset.put_sources(draft, "train_dataset", sources)
    dataset.put_eval_source(draft, "eval_dataset", _sources(draft, settings, "eval_dataset"))
    dataset.put_max_length(draft, settings, "cutoff_len", default=2048)
    draft.put("dataset.template", "chat")
    draft.put("tokenizer.chatTemplate", settings.text("custom_chat_template"))
    if method is None and any(source.get("format") == "preference" for source in sources):
        method = "dpo"
        draft.note(Kind.CHECK, "method", "the rows are pairs, so dpo is a guess. If wrong, pass --method")
    draft.put("method", method or "sft")
    if method == "dpo":
        convert_dpo(draft, settings)
    _convert_training(draft, settings)

    draft.put("compute.gradientCheckpointing", settings.flag("enable_activation_checkpointing"))
    distribution = settings.section("dist_config")
    if (engine := distribution.word("name")) == "deepspeed":
        sharding.put_deepspeed(draft, distribution, "config_file")
    elif engine:
        sharding.put_fsdp_as_zero(draft, "dist_config", {})
    outputs.put_output(draft, settings, default="outputs")


def _convert_model(draft: Draft, settings: Settings) -> None:
    model.put_model(draft, settings, "model")
    model.put_attention(draft, settings, "flash_attn")
    if (kind := settings.word("model_class")) not in (None, "llm"):
        draft.note(Kind.REFUSED, "model_class", f"it is {quoted(kind)}, but this release tunes llm alone")
    peft = settings.section("peft_config")
    if (tuning := peft.word("name")) == "lora":
        alpha, dropout = peft.number("lora_alpha", default=16), peft.number("lora_dropout", default=0.05)
        model.put_lora(draft, peft, peft.count("r", default=8), alpha, dropout)
        targets = peft.texts("target_modules")
        model.put_target_modules(
            draft, peft.path("target_modules"), [model.ALL_LINEAR] if targets in ([], ["all"]) else targets
        )
        draft.put("lora.modulesToSave", peft.texts("modules_to_save"), peft.path("modules_to_save"))
        model.put_first_adapter(draft, peft.path("adapter_name_or_path"), peft.texts("adapter_name_or_path"))
    elif tuning:
        draft.note(Kind.REFUSED, peft.path("name"), f"it is {quoted(tuning)}, but this release has lora and full alone")
        peft.skip_rest()
    quantization = settings.section("quant_config")
    if quantization.word("name"):
        model.put_quantization(draft, "quant_config", quantization.count("quantization_bit", default=4))


def _convert_training(draft: Draft, settings: Settings) -> None:
    training.put_length(draft, settings, "num_train_epochs", default=3)
    micro, sharing = settings.count("micro_batch_size"), settings.count("cp_size")
    if sharing > 1:
        draft.note(Kind.CHECK, "cp_size", "a device here computes whole rows; see if they fit with `finetune plan`")
    if total := settings.integer("global_batch_size", minimum=1):
        draft.put("training.globalBatchSize", total, "global_batch_size")
    else:
        training.put_batch_size(draft, "micro_batch_size", micro, 1, devices_per_row=sharing)
    if "dynamic" in str(settings.peek("batching_strategy")) and settings.word("batching_strategy"):
        draft.note(Kind.MISSING, "batching_strategy", "a batch here is a number of rows, not of tokens")
    draft.put("training.learningRate", settings.number("learning_rate", default=1e-4), "learning_rate")
    # It builds torch's AdamW with torch's defaults, and no schedule.
    draft.put("training.scheduler", "constant")
    draft.put("training.warmupRatio", 0)
    draft.put("training.weightDecay", 0.01)
    draft.put("training.maxGradNorm", settings.number("max_grad_norm"))
    draft.put("training.seed", settings.integer("seed"), "seed")
    training.put_router_loss(draft, "model", None)
    training.put_precision(draft, bf16=settings.flag("bf16"), fp16=False)


def _sources(draft: Draft, settings: Settings, setting: str) -> list[Json]:
    if not (written := settings.text(setting)):
        return []
    path = find(draft.folder, written) if written.endswith(".yaml") else None
    if path is None:
        text = f"{quoted(written)} is no YAML list of data sets that was found. Import from where LLaMA-Factory was run"
        draft.note(Kind.REFUSED, setting, text)
        return []
    entries = read_mapping(str(path))
    catalog = settings.add_section(entries, f"{path.name}: ")
    return [_source(draft, catalog.section(name)) for name in entries]


def _source(draft: Draft, entry: Settings) -> Json:
    locate = input_uri if entry.word("source") == "local" else hub_or_path_uri
    uri = locate(draft, entry.path("path"), entry.text("path") or "")
    source = dataset.source_at(draft, entry.path("path"), uri, split=entry.text("split"))
    if size := entry.integer("size", minimum=1):
        dataset.keep_first(draft, entry.path("size"), source, size)
        draft.note(Kind.DIFFERS, entry.path("size"), dataset.NO_RANDOM_DRAW)
    if weight := entry.number("weight"):
        source["weight"] = weight
    converter = entry.word("converter")
    if converter not in _FORMATS:
        text = f"it is {quoted(converter)}, but only rows for {', '.join(_FORMATS)} can be read here"
        draft.note(Kind.REFUSED, entry.path("converter"), text)
        return source
    if converter == "alpaca":
        draft.note(Kind.DIFFERS, entry.path("converter"), "a blank line joins instruction and input here")
    return source | dataset.row_format(_FORMATS[converter])
