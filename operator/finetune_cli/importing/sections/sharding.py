"""spec.deepspeed, from a DeepSpeed file or from FSDP's settings. Call it once the model and training are known."""

from typing import Any

from finetune_api.base import Json
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.leftovers import SECRET
from finetune_cli.importing.locations import find, read_mapping
from finetune_cli.importing.settings import Settings, is_on, is_secret, quoted

_SCHEDULERS = {"WarmupLR": "constant_with_warmup", "WarmupDecayLR": "linear", "WarmupCosineLR": "cosine"}


def put_deepspeed(draft: Draft, settings: Settings, name: str = "deepspeed") -> None:
    setting, value = settings.path(name), settings.take(name)
    if not value:
        return
    if isinstance(value, dict) or str(value).lstrip().startswith("{"):
        config = settings.mapping(name)
    elif path := find(draft.folder, settings.text(name) or ""):
        config = read_mapping(str(path))
    else:
        text = f"{quoted(value)} was not found, so the plan chooses the stage. Import from where the tool was run"
        draft.note(Kind.MISSING, setting, text)
        return
    config = _without_secrets(draft, setting, config)
    sections = Settings(config, f"{setting}: ")
    zero = sections.section("zero_optimization")
    stage = None if zero.peek("stage") == "auto" else zero.integer("stage", default=0)
    _follow_overrides(draft, setting, sections)
    if stage == 0:
        draft.put("deepspeed.stage", 0)
        draft.note(Kind.LEFT_OUT, setting, "stage 0 is plain DDP here, which takes none of DeepSpeed's other settings")
        return
    put_stage(draft, setting, stage)
    kept = sections.mapping("zero_optimization")
    kept.pop("stage", None)
    if stage == 3 and draft.get("deepspeed.stage") != 3:
        kept.pop("offload_param", None)
    draft.put("deepspeed.config", config, setting)


def put_stage(draft: Draft, setting: str, stage: int | None, offload: str | None = None) -> None:
    if stage == 3 and draft.get("model.quantization") == "8bit":
        text = "8bit weights are not split here: the stage is 2, and each device must hold all of them"
        draft.note(Kind.CHECK, setting, text)
        stage, offload = 2, offload and "optimizer"
    draft.put("deepspeed.stage", stage, setting)
    draft.put("deepspeed.offload", offload)


def put_sharding(draft: Draft, settings: Settings) -> None:
    """From the Trainer's arguments fsdp, fsdp_config and deepspeed, of which the last wins."""
    modes, config = settings.take("fsdp"), settings.take("fsdp_config")
    if is_on(modes) or is_on(config):
        setting = " and ".join(filter(settings.has, ("fsdp", "fsdp_config")))
        put_fsdp_as_zero(draft, setting, config, str(modes))
    put_deepspeed(draft, settings)


def put_fsdp_as_zero(draft: Draft, setting: str, config: object, modes: str = "") -> None:
    options = {name.removeprefix("fsdp_"): value for name, value in config.items()} if isinstance(config, dict) else {}
    strategy = f"{modes} {options.get('sharding_strategy')}".lower()
    keeps_weights = "shard_grad_op" in strategy or options.get("reshard_after_forward") is False
    offloads = "offload" in modes or is_on(options.get("offload_params"))
    draft.note(Kind.LEFT_OUT, setting, "DeepSpeed's ZeRO takes FSDP's place; only sharding and offload carry over")
    if "no_shard" in strategy:
        put_stage(draft, setting, 0)
    elif keeps_weights:
        put_stage(draft, setting, 2, "optimizer" if offloads else None)
    else:
        put_stage(draft, setting, 3, "all" if offloads else None)


def _follow_overrides(draft: Draft, setting: str, sections: Settings) -> None:
    """Under transformers, the file's optimizer and scheduler win over the arguments."""
    optimizer, scheduler = (sections.section(name).text("type") for name in ("optimizer", "scheduler"))
    if optimizer and optimizer.lower() in ("adam", "adamw") and draft.get("training.optimizer"):
        draft.put("training.optimizer", "adamw")
        draft.note(Kind.CHECK, setting, "the file's optimizer wins over the config's, as it did there")
    if scheduler in _SCHEDULERS and draft.get("training.scheduler") != _SCHEDULERS[scheduler]:
        draft.put("training.scheduler", _SCHEDULERS[scheduler])
        draft.note(Kind.CHECK, setting, "the file's scheduler wins over the config's, as it did there")


def _without_secrets(draft: Draft, setting: str, config: Json) -> Json:
    kept: dict[str, Any] = {}
    for name, value in config.items():
        if is_secret(name):
            draft.note(Kind.CHECK, f"{setting}.{name}", SECRET)
        else:
            kept[name] = _without_secrets(draft, f"{setting}.{name}", value) if isinstance(value, dict) else value
    return kept
