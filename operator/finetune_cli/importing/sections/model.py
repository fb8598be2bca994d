"""spec.model and spec.lora."""

import re

from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.locations import hub_or_path_uri
from finetune_cli.importing.settings import Settings, quoted

_ATTENTION = {
    **dict.fromkeys(["flash", "fa2", "fa3", "flash_attention_2", "flash_attention_3"], "flash"),
    **dict.fromkeys(["sdpa", "sdp"], "sdpa"),
    **dict.fromkeys(["eager", "disabled"], "eager"),
}
_STORED_QUANTIZED = re.compile(r"(?<![a-z])(gptq|awq|aqlm|nvfp4)(?![a-z])", re.IGNORECASE)
ALL_LINEAR = "all-linear"


def put_model(draft: Draft, settings: Settings, name: str, *revision_names: str, field: str = "model") -> None:
    written = settings.text(name)
    revision = settings.text(*revision_names) if revision_names else None
    if not written:
        draft.note(Kind.REFUSED, name, "it is not set. Name a model")
        return
    uri = hub_or_path_uri(draft, name, written)
    draft.put(f"{field}.uri", uri, name)
    if revision and not uri.startswith("hf://"):
        draft.note(Kind.LEFT_OUT, settings.path(*revision_names), "only what is on the Hub has a revision")
    elif revision != "main":
        draft.put(f"{field}.revision", revision)
    draft.put(f"{field}.trustRemoteCode", settings.flag("trust_remote_code") or None)
    if kind := _STORED_QUANTIZED.search(uri.rpartition("/")[2]):
        text = f"by its name the weights are stored as {kind[0]}, for which the image has no library. Name the original"
        draft.note(Kind.MISSING, name, text)


def put_attention(draft: Draft, settings: Settings, name: str) -> None:
    kernel = settings.word(name)
    draft.put("compute.attention", _ATTENTION.get(kernel or ""))
    if kernel not in (None, "auto", *_ATTENTION):
        draft.note(Kind.LEFT_OUT, settings.path(name), f"the job chooses its own kernel in place of {quoted(kernel)}")


def put_quantization(draft: Draft, setting: str, bits: int | None, *, nested_nf4: bool = True) -> None:
    """Call it once the adapter is known."""
    if not bits:
        return
    if bits not in (4, 8):
        draft.note(Kind.MISSING, setting, f"this release has no {bits}-bit weights, so the job does not quantize")
    elif draft.get("lora") is None:
        draft.note(Kind.REFUSED, setting, "quantized weights cannot train. Turn LoRA on, or remove it")
    elif draft.get("model.quantization"):
        draft.note(Kind.REFUSED, setting, "both 4 and 8 bits are asked for. Keep one")
    else:
        draft.put("model.quantization", f"{bits}bit")
        if bits == 4 and not nested_nf4:
            draft.note(Kind.DIFFERS, setting, "4-bit weights here are always bitsandbytes' NF4, quantized twice")


def put_load_in_bits(draft: Draft, settings: Settings, *, nested_nf4: bool) -> None:
    for bits in (8, 4):
        if settings.flag(name := f"load_in_{bits}bit"):
            put_quantization(draft, name, bits, nested_nf4=nested_nf4)


def put_lora(
    draft: Draft, settings: Settings, r: int, alpha: float | None, dropout: float | None, prefix: str = ""
) -> None:
    """Every tool names DoRA and rsLoRA as PEFT does, after `prefix`."""
    draft.put("lora", {"r": r, "alpha": alpha, "dropout": dropout})
    for name in ("use_dora", "use_rslora"):
        draft.put(f"lora.extraArgs.{name}", settings.flag(prefix + name) or None, settings.path(prefix + name))


def put_target_modules(draft: Draft, setting: str, targets: list[str]) -> None:
    if not targets:
        text = "unset, it means PEFT's choice for the model: q_proj and v_proj for Llama, Qwen, Mistral and Gemma"
        draft.note(Kind.CHECK, setting, f"{text}. For another family, correct lora.targetModules")
        targets = ["q_proj", "v_proj"]
    elif not all(re.fullmatch(r"[\w.]+", target) or target == ALL_LINEAR for target in targets):
        text = "lora.targetModules takes names, not a pattern, so every linear layer gets an adapter. List the names"
        draft.note(Kind.MISSING, setting, text)
        targets = [ALL_LINEAR]
    unfit = {"lm_head", "embed_tokens"} if ALL_LINEAR in targets else {"lm_head"}
    if dropped := sorted(unfit.intersection(targets)):
        draft.note(Kind.MISSING, setting, f"{' and '.join(dropped)} cannot get an adapter here, beside the others")
    kept = [ALL_LINEAR] if ALL_LINEAR in targets else [target for target in targets if target not in unfit]
    draft.put("lora.targetModules", kept, setting)


def put_first_adapter(draft: Draft, setting: str, adapters: list[str]) -> None:
    if len(adapters) > 1 or (adapters and draft.get("lora") is None):
        text = "adapters cannot be merged into the model before training. Merge them, and name the result as the model"
        draft.note(Kind.REFUSED, setting, text)
    elif adapters:
        # The adapter's own shape holds, there as here.
        draft.put("lora", {})
        draft.put("lora.from", {"uri": hub_or_path_uri(draft, setting, adapters[0])}, setting)
        draft.note(Kind.CHECK, setting, "the adapter keeps its own rank, alpha and layers, whatever else is set")
