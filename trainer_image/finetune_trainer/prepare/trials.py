"""Tries on a CPU what DPO and GRPO would otherwise first meet on a device."""

import json
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import LlamaConfig, LlamaForCausalLM, PrinterCallback, TrainerState

from finetune_api.reasons import JobError, Reason, gist
from finetune_api.spec import JobSpec
from finetune_trainer.data.token_files import TRAIN_FILE, read_batches
from finetune_trainer.tuning.arguments import config_on_a_cpu
from finetune_trainer.tuning.rewards import RewardFunction

_COMPLETION = "This is a test."


def try_rewards(rewards: list[RewardFunction], columns: list[str], prepared: Path, tokenizer: Any, count: int) -> None:
    """On one group: the first prompt, with a made-up completion."""
    row = json.loads(next(read_batches(prepared / TRAIN_FILE))["for_rewards"][0].as_py())
    completion = _COMPLETION if isinstance(row["prompt"], str) else [{"role": "assistant", "content": _COMPLETION}]
    for reward in rewards:
        reward.columns = columns
        reward.check_parameters()
        try:
            reward(
                prompts=[row["prompt"]] * count,
                completions=[completion] * count,
                completion_ids=[tokenizer.encode(_COMPLETION, add_special_tokens=False)] * count,
                columns=[row["columns"]] * count,
                trainer_state=TrainerState(max_steps=1),
                log_extra=lambda *_, **__: None,
                log_metric=lambda *_, **__: None,
            )
        except JobError as error:
            form = "text" if isinstance(completion, str) else "a list of messages"
            message = f"{error.message} It was tried on the first row, with each completion as {form}."
            raise JobError(Reason.INVALID_REWARD, message) from error


def try_settings(spec: JobSpec, tokenizer: Any, added_ids: list[int], scratch: Path) -> None:
    """TRL checks many settings only in its trainer or its loss, so these run once, around a model of a few weights."""
    if spec.method == "sft" or not (spec.training.extra_args or spec.dpo):
        return
    if added_ids and not spec.lora and (beta := spec.training.extra_args.get("beta")):
        message = f"training.extraArgs.beta is {beta}, but model.uri, its reference, lacks the tokens that are added."
        raise JobError(Reason.INVALID_SPEC, f"{message} Add them in an sft job first, or set lora.")
    from trl import DPOTrainer, GRPOTrainer

    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))
    overrides: dict[str, Any] = {
        "router_aux_loss_coef": None,
        "use_liger_kernel": False,
        "dataloader_pin_memory": False,
    }
    try:
        if spec.grpo:
            rows = Dataset.from_list([{"prompt": "a"}])
            overrides |= {"max_completion_length": 2, "reward_weights": None, "beta": 0}
            kind, extra = GRPOTrainer, {"reward_funcs": lambda completions, **_: list(map(len, completions))}
        else:
            rows = Dataset.from_list([{"prompt": "a", "chosen": " b", "rejected": " c"}])
            overrides |= {"precompute_ref_log_probs": False}
            kind, extra = DPOTrainer, {"ref_model": LlamaForCausalLM(model.config)}
        config = config_on_a_cpu(spec, 1, scratch, **overrides)
        trainer = kind(model, args=config, train_dataset=rows, processing_class=tokenizer, **extra)
        trainer.remove_callback(PrinterCallback)
        trainer.evaluate(rows)
    except (ValueError, TypeError, ImportError, RuntimeError) as error:
        subject = "dpo.lossType or training.extraArgs" if spec.dpo else "training.extraArgs"
        message = f"{subject} cannot be used with method {spec.method}: {gist(error)}"
        raise JobError(Reason.INVALID_SPEC, message) from error
