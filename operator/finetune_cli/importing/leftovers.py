"""Names each setting that no converter read."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from finetune_cli.importing.draft import Draft, Kind
from finetune_cli.importing.settings import Settings, is_on, is_secret


@dataclass(frozen=True)
class Rule:
    """The note to give for each unread setting whose name it covers."""

    kind: Kind
    text: str
    names: str  # apart by spaces, with * for any ending
    even_if_off: bool = False

    def covers(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.names.split())


def lacking(feature: str, names: str) -> Rule:
    return Rule(Kind.MISSING, f"this release has no {feature}, so the job trains without it", names)


def left_out(text: str, names: str) -> Rule:
    return Rule(Kind.LEFT_OUT, text, names, even_if_off=True)


speed = partial(left_out, "speed and memory are the plan's to arrange")
preparing = partial(left_out, "the job loads the model and prepares the rows in its own way")
saving = partial(left_out, "the job saves and resumes by itself; see spec.checkpoints")
reporting = partial(left_out, "the job logs and evaluates in its own way; see spec.reporting")

NOT_TEXT = "import takes only rows of text. For images, remove it and add dataset.columns.images to the result"
SECRET = "a credential is never copied. Put it in a Secret, and name that under spec.secrets"

# The names that the tools share, most of them transformers' own.
_SHARED = (
    Rule(Kind.REFUSED, "this release starts from a model's trained weights", "reinit_weights train_from_scratch"),
    lacking("reference that follows the model", "sync_ref_model ref_model_*"),
    lacking("early stopping", "early_stopping_*"),
    lacking("LoRA+ learning rate", "loraplus_*"),
    lacking("FP8 arithmetic", "fp8 fp8_*"),
    lacking("RoPE scaling", "rope_scaling"),
    Rule(Kind.DIFFERS, "the last, smaller batch of an epoch is trained on", "dataloader_drop_last"),
    Rule(
        Kind.DIFFERS,
        "rows are shuffled, in an order that training.seed alone decides",
        "group_by_length train_sampling_strategy data_seed disable_shuffling",
    ),
    Rule(
        Kind.DIFFERS,
        "the rows are read in full before training; slice the split of a large data set",
        "streaming dataset_streaming",
    ),
    Rule(Kind.MISSING, "another tool's checkpoint cannot be resumed, so the job starts anew", "resume_from_checkpoint"),
    Rule(
        Kind.CHECK,
        "only --devices and --nodes, or a launcher, set the devices, and each takes rows of its own",
        "*_parallel_size dp_size dp_*_size mp_*_size ray_num_workers resources_per_worker",
    ),
    speed(
        """activation_offloading *_checkpointing_kwargs auto_find_batch_size average_tokens_across_devices
        dataloader_* ddp ddp_* device device_map fsdp_* local_rank low_cpu_mem_usage pad_to_multiple_of padding_free
        per_device_eval_batch_size tf32 torch_compile* torch_empty_cache_steps use_cache use_liger* liger_*
        accelerator_config full_determinism ray_* use_ray *vllm*"""
    ),
    preparing("cache_dir dataset_num_proc overwrite_cache preprocessing_* remove_unused_columns shuffle_dataset"),
    saving(
        """hub_always_push hub_revision hub_strategy ignore_data_skip overwrite_output_dir save_on_each_node
        save_only_model save_safetensors save_strategy"""
    ),
    reporting(
        """*_full_eval batch_eval_metrics debug disable_tqdm do_eval do_predict do_train eval_* evaluation_strategy
        greater_is_better include_* log_* logging_* metric_for_best_model prediction_loss_only project run_name
        skip_memory_metrics swanlab_* use_swanlab trackio_* use_trackio wandb_* num_completions_to_print"""
    ),
)


def note_unread_settings(draft: Draft, settings: Settings, rules: Iterable[Rule]) -> None:
    """No value is quoted: that of a setting which we do not know could be anything."""
    known = (*rules, *_SHARED)
    for path, name, value in settings.unread():
        rule = next((rule for rule in known if rule.covers(name)), None)
        if is_secret(name):
            draft.note(Kind.CHECK, path, SECRET)
        elif rule is None:
            draft.note(Kind.MISSING, path, "import knows no such setting, so the job trains without it")
        elif rule.even_if_off or is_on(value):
            draft.note(rule.kind, path, rule.text)
        else:
            draft.note(Kind.LEFT_OUT, path, "it is off, as it is here")
