"""The arguments of `trl sft`, `dpo`, `kto`, `grpo` and `distillation`, under today's names and their old ones."""

import re

from finetune_cli.importing import leftovers
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.leftovers import Rule
from finetune_cli.importing.locations import find, hub_or_path_uri
from finetune_cli.importing.sections import grpo, model, outputs, sharding, tokenizer, training
from finetune_cli.importing.settings import Settings, quoted
from finetune_cli.importing.tools.alignment_handbook import put_chat_template
from finetune_cli.importing.tools.trl_data import convert_data

LEFTOVERS = (
    leftovers.lacking("limit on the prompt or the completion alone", "max_prompt_length max_completion_length"),
    leftovers.left_out("LoRA is off without use_peft, there as here", "lora_* use_dora use_rslora"),
    leftovers.left_out("the weights' type follows training.precision", "dtype torch_dtype bnb_4bit_*"),
    leftovers.left_out("nothing is evaluated without eval_strategy, there as here", "dataset_test_split"),
    leftovers.left_out("output.hub pushes to the main branch", "hub_model_revision"),
    leftovers.speed("ds3_gather_for_generation ignore_bias_buffers precompute_ref_* use_logits_to_keep"),
    leftovers.preparing("dataset_batch_size chars_per_token num_of_sequences"),
    Rule(Kind.MISSING, "the job tokenizes the rows itself, in its own way", "dataset_kwargs"),
)
_LIKE_DPO = "orpo|cpo|simpo"  # their configs have the same settings
_DPO_NUMBERS = "discopop_tau f_alpha_divergence_coef label_smoothing ld_alpha"


def convert(draft: Draft, settings: Settings, environment: Settings, method: str | None) -> None:
    method = "distill" if method == "distillation" else method or _guess_method(draft, settings)
    draft.put("method", method)
    _convert_model(draft, settings)
    _convert_tokenizer(draft, settings)
    convert_data(draft, settings, method)
    training.convert_trainer_arguments(draft, settings, learning_rate=2e-5 if method == "sft" else 1e-6)
    training.put_precision(draft, bf16=settings.flag("bf16"), fp16=settings.flag("fp16"))
    training.put_extra_args(draft, settings, numbers="router_aux_loss_coef")
    if method == "dpo":
        _convert_dpo(draft, settings)
    elif method == "kto":
        training.put_kto(draft, settings, "beta", "desirable_weight", "undesirable_weight")
        training.put_extra_args(draft, settings, flags="disable_dropout", words="loss_type")
    elif method == "grpo":
        grpo.convert_grpo(draft, settings, completion_length=512)
    elif method == "distill":
        _convert_distill(draft, settings)
    elif settings.word("loss_type") not in ("nll", "chunked_nll"):
        training.put_extra_args(draft, settings, words="loss_type")

    draft.put("compute.gradientCheckpointing", settings.flag("activation_checkpointing", "gradient_checkpointing"))
    draft.put("compute.accelerator", "cpu" if settings.flag("use_cpu") else None)
    sharding.put_sharding(draft, settings)
    outputs.convert_trainer_outputs(draft, settings, environment, wandb_project="huggingface")


def _convert_distill(draft: Draft, settings: Settings) -> None:
    model.put_model(draft, settings, "teacher_model_name_or_path", "teacher_model_revision", field="distill.teacher")
    draft.put("distill.maxCompletionLength", settings.count("max_completion_length", "max_new_tokens", default=512))
    draft.put("training.extraArgs.beta", settings.number("beta", default=1.0), "beta")  # the job's default is 0
    sampling = "min_p repetition_penalty temperature top_k top_p"
    training.put_extra_args(draft, settings, numbers=sampling, flags="disable_dropout")
    if settings.number("lmbda", default=1.0) != 1 or settings.flag("seq_kd"):
        draft.note(Kind.DIFFERS, "lmbda", "here the model learns from its own samples alone, and from no given answer")


def _guess_method(draft: Draft, settings: Settings) -> str:
    if settings.has("teacher_model_name_or_path"):
        method = "distill"
    elif any(map(settings.has, ("reward_funcs", "reward_model_name_or_path", "num_generations"))):
        method = "grpo"
    elif any(map(settings.has, ("beta", "max_prompt_length", "precompute_ref_log_probs"))):
        method = "dpo"
    else:
        method = "sft" if settings.peek("loss_type") in (None, "nll", "chunked_nll", "dft") else "dpo"
    names = " ".join([draft.folder.name, str(settings.peek("output_dir")), str(settings.peek("hub_model_id"))])
    has_weights = any(map(settings.has, ("desirable_weight", "undesirable_weight")))
    if has_weights or (method == "dpo" and re.search(r"(?<![a-z])kto(?![a-z])", names.lower())):
        method = "kto"
    if method == "dpo" and (other := re.search(rf"(?<![a-z])({_LIKE_DPO})(?![a-z])", names.lower())):
        text = f"by its names it is for {other[0].upper()}, which this release lacks. To train with DPO, pass --method"
        draft.note(Kind.REFUSED, "method", text)
    draft.note(Kind.CHECK, "method", f"TRL's configs do not name one, so {method} is a guess. If wrong, pass --method")
    return method


def _convert_model(draft: Draft, settings: Settings) -> None:
    model.put_model(draft, settings, "model_name_or_path", "model_revision")
    model.put_attention(draft, settings, "attn_implementation")
    loading = settings.section("model_init_kwargs")
    model.put_attention(draft, loading, "attn_implementation")
    draft.put("model.revision", loading.text("revision"))
    draft.put("model.trustRemoteCode", loading.flag("trust_remote_code"))

    if settings.flag("use_peft"):
        alpha, dropout = settings.number("lora_alpha", default=32), settings.number("lora_dropout", default=0.05)
        model.put_lora(draft, settings, settings.count("lora_r", default=16), alpha, dropout)
        model.put_target_modules(draft, "lora_target_modules", settings.texts("lora_target_modules"))
        draft.put("lora.modulesToSave", settings.texts("lora_modules_to_save"), "lora_modules_to_save")
        parameters = settings.texts("lora_target_parameters")
        draft.put("lora.extraArgs.target_parameters", parameters, "lora_target_parameters")
        if (task := settings.word("lora_task_type")) not in (None, "CAUSAL_LM"):
            draft.note(Kind.REFUSED, "lora_task_type", f"it is {quoted(task)}, but this release tunes CAUSAL_LM alone")
    kind, nested = settings.word("bnb_4bit_quant_type") or "nf4", settings.flag("use_bnb_nested_quant")
    model.put_load_in_bits(draft, settings, nested_nf4=kind == "nf4" and bool(nested))


def _convert_tokenizer(draft: Draft, settings: Settings) -> None:
    for kind in ("eos", "pad"):
        draft.put(f"tokenizer.specialTokens.{kind}", settings.text(f"{kind}_token"))
    put_chat_template(draft, settings)
    name = "chat_template_path"
    if not (written := settings.text(name)):
        return
    if not written.endswith((".jinja", ".j2")):
        draft.put("tokenizer.chatTemplateFrom", hub_or_path_uri(draft, name, written), name)
    elif path := find(draft.folder, written):
        draft.put("tokenizer.chatTemplate", tokenizer.read_template(path), name)
    else:
        draft.note(Kind.REFUSED, name, f"{quoted(written)} was not found. Import from where TRL was run")


def _convert_dpo(draft: Draft, settings: Settings) -> None:
    draft.put("dpo.beta", settings.number("beta", default=0.1), "beta")
    draft.put("dpo.lossType", settings.texts("loss_type"), "loss_type")
    draft.put("training.extraArgs.loss_weights", settings.numbers("loss_weights"), "loss_weights")
    training.put_extra_args(
        draft, settings, _DPO_NUMBERS, flags="disable_dropout use_weighting", words="f_divergence_type"
    )
