"""The devices and the sharding that accelerate, torchrun or deepspeed were told to use."""

import re

from finetune_api.base import Json
from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.locations import find, read_mapping
from finetune_cli.importing.sections.sharding import put_deepspeed, put_fsdp_as_zero, put_stage
from finetune_cli.importing.sections.training import put_precision
from finetune_cli.importing.settings import Settings, is_on, quoted

# `trl sft` and `axolotl train` take these among their own arguments.
LAUNCHER_NAMES = ("accelerate_config", "config_file", "num_processes", "num_machines", "mixed_precision", "launcher")
_TRL_PROFILES = {
    "single_gpu": {"num_processes": 1},
    "multi_gpu": {"num_processes": 8},
    **{f"fsdp{version}": {"num_processes": 8, "use_fsdp": True} for version in (1, 2)},
    **{f"zero{stage}": {"num_processes": 8, "zero_stage": stage} for stage in (1, 2, 3)},
}


def read_launcher(draft: Draft, options: Settings) -> Settings:
    """The options, over those of the accelerate config that they name."""
    names = ("config_file", "accelerate_config")
    name = options.text(*names)
    stored: Json = dict(_TRL_PROFILES.get(name or "", {}))
    if name and (path := find(draft.folder, name)):
        file = Settings(read_mapping(str(path)), f"{path.name}: ")
        stored = file.mapping("deepspeed_config") | {key: value for _, key, value in file.unread()}
        kind = stored.pop("distributed_type", None)
        stored["use_fsdp"] = kind == "FSDP"
        if kind in ("NO", False):
            stored["num_processes"] = 1
    elif name and not stored:
        text = f"{quoted(name)} was not found, so its devices and sharding are unknown. Import from where it was run"
        draft.note(Kind.MISSING, options.path(*names), text)
    return Settings(stored | {key: value for _, key, value in options.unread()})


def count_devices(launcher: Settings, environment: Settings) -> tuple[int, int]:
    """Nodes, and devices on each."""
    nodes = launcher.count("num_machines", "nnodes", "num_nodes", default=environment.count("NNODES"))
    if launcher.has("num_processes"):
        total = launcher.count("num_processes")
        if total % nodes:
            launcher.reject(("num_processes",), f"it must be a multiple of the {nodes} machines")
        return nodes, total // nodes
    visible = re.findall(r"[^,\s]+", str(environment.take("CUDA_VISIBLE_DEVICES") or ""))
    default = environment.count("NPROC_PER_NODE", default=len(visible) or 1)
    return nodes, launcher.count("nproc_per_node", "num_gpus", default=default)


def convert_launcher(draft: Draft, launcher: Settings) -> None:
    """Call it last: the tool's own settings win."""
    precision = launcher.word("mixed_precision")
    if precision in ("bf16", "fp16") and not draft.get("training.precision"):
        put_precision(draft, bf16=precision == "bf16", fp16=precision == "fp16")
    if precision not in (None, draft.get("training.precision")):
        draft.note(Kind.CHECK, "mixed_precision", f"it is {quoted(precision)}; confirm training.precision")
    if not draft.get("deepspeed"):
        put_deepspeed(draft, launcher, "deepspeed_config_file")
        if launcher.has("zero_stage"):
            weights, optimizer = (is_on(launcher.take(f"offload_{part}_device")) for part in ("param", "optimizer"))
            offload = "all" if weights else "optimizer" if optimizer else None
            put_stage(draft, "zero_stage", launcher.integer("zero_stage"), offload)
        if launcher.flag("use_fsdp"):
            put_fsdp_as_zero(draft, "the launcher's FSDP", launcher.take("fsdp_config"))
    for path, name, value in launcher.unread():
        if name in ("gradient_accumulation_steps", "gradient_clipping", "parallelism_config") and value != "auto":
            draft.note(Kind.CHECK, f"the launcher's {path}", "only the tool's own settings decide spec.training")
        else:
            draft.note(Kind.LEFT_OUT, path, "the job starts its own processes")
