import pytest

from finetune_api.spec.extra_args import OWNERS
from tests.support.importing import TRL


def test_the_defaults_of_trl_are_written_out(run):
    assert run.config(TRL | {"use_peft": True}).spec == {
        "model": {"uri": "hf://acme/base"},
        "dataset": {"uri": "hf://acme/tickets", "template": "plain", "maxLength": 1024, "lossOn": "all"},
        "method": "sft",
        "lora": {"r": 16, "alpha": 32, "dropout": 0.05, "targetModules": ["q_proj", "v_proj"]},
        "training": {"epochs": 3, "globalBatchSize": 8, "learningRate": 2e-5, "scheduler": "linear", "warmupRatio": 0},
        "output": {"uri": "./trainer_output"},
    }


def test_a_length_that_only_the_tools_default_gives_is_pointed_out_and_none_cuts_nothing(run):
    assert "max_length" in run.config(TRL).named("check")
    assert "max_length" not in run.config(TRL | {"max_length": 99}).named("check")
    assert "maxLength" not in run.config(TRL | {"max_length": None}, "--strict").spec["dataset"]


def test_old_names_mean_what_the_new_ones_do(run):
    old = {"max_seq_length": 99, "warmup_ratio": 0.1, "evaluation_strategy": "steps", "gradient_checkpointing": False}
    new = {"max_length": 99, "warmup_steps": 0.1, "eval_strategy": "steps", "activation_checkpointing": False}
    spec = run.config(TRL | old | {"optim": "adamw_hf"}, "--strict").spec
    assert spec == run.config(TRL | new).spec
    assert (spec["dataset"]["maxLength"], spec["dataset"]["eval"]) == (99, {"split": "test"})
    assert (spec["training"]["warmupRatio"], spec["compute"]) == (0.1, {"gradientCheckpointing": False})


@pytest.mark.parametrize(
    ("settings", "field", "value"),
    [
        ({"per_device_train_batch_size": 2, "gradient_accumulation_steps": 3}, "training.globalBatchSize", 6),
        ({"max_steps": 7, "num_train_epochs": 2}, "training.maxSteps", 7),
        ({"max_steps": -1, "num_train_epochs": 2}, "training.epochs", 2),
        ({"warmup_steps": 20, "warmup_ratio": 0.1}, "training.warmupSteps", 20),
        ({"bf16": False}, "training.precision", "fp32"),
        ({"fp16": True}, "training.precision", "fp16"),
        ({"optim": "adamw_torch_8bit"}, "training.optimizer", "adamw_bnb_8bit"),
        ({"neftune_noise_alpha": 5, "loss_type": "dft"}, "training.extraArgs.loss_type", "dft"),
        ({"assistant_only_loss": True}, "dataset.lossOn", "completions"),
        ({"packing": True}, "dataset.packing", "whole"),
        ({"packing": True, "packing_strategy": "wrapped"}, "dataset.packing", "wrapped"),
        ({"dataset_text_field": "body"}, "dataset.columns", {"text": "body"}),
        ({"dataset_name": "data/rows.jsonl"}, "dataset.uri", "./data/rows.jsonl"),
        ({"model_name_or_path": "data"}, "model.uri", "./data"),
        ({"chat_template_path": "acme/chat"}, "tokenizer.chatTemplateFrom", "hf://acme/chat"),
        ({"push_to_hub": True, "hub_model_id": "acme/out"}, "output.hub", {"repo": "acme/out", "private": True}),
        ({"report_to": ["wandb"], "env": {"WANDB_PROJECT": "p"}}, "reporting.wandb", {"project": "p"}),
        ({"fsdp": "shard_grad_op offload"}, "deepspeed", {"stage": 2, "offload": "optimizer"}),
    ],
)
def test_a_setting_becomes_a_field(run, settings, field, value):
    found = run.config(TRL | settings, "--strict").spec
    for part in field.split("."):
        found = found[part]
    assert found == value


def test_a_mixture_becomes_sources(run):
    mixture = [
        {"path": "acme/a", "name": "en", "split": "dev"},
        {"path": "acme/b", "data_files": "x.json", "fraction": 1},
    ]
    result = run.config(TRL | {"datasets": mixture, "test_split_size": 0.1})
    assert result.spec["dataset"]["sources"] == [
        {"uri": "hf://acme/a", "subset": "en", "split": "dev"},
        {"uri": "hf://datasets/acme/b/x.json"},
    ]
    assert result.spec["dataset"]["eval"] == {"fraction": 0.1}
    assert result.named("missing") == {"datasets[1].fraction"}


def test_dora_and_whole_modules_are_kept(run):
    result = run.config(TRL | {"use_peft": True, "use_dora": True, "lora_modules_to_save": ["lm_head"]})
    assert result.spec["lora"]["extraArgs"] == {"use_dora": True}
    assert result.spec["lora"]["modulesToSave"] == ["lm_head"]
    assert not result.named("missing")


def test_an_extra_argument_that_this_release_refuses_is_named(run, monkeypatch):
    monkeypatch.setitem(OWNERS, "adam_beta2", "training.betas")
    result = run.config(TRL | {"adam_beta1": 0.8, "adam_beta2": 0.9})
    assert result.spec["training"]["extraArgs"] == {"adam_beta1": 0.8}
    assert result.named("missing") == {"adam_beta2"}


def test_dpo_is_imported(run):
    result = run.config(TRL | {"beta": 0.3, "loss_type": "ipo", "use_peft": True})
    assert result.spec["dpo"] == {"beta": 0.3, "lossType": ["ipo"]}
    assert result.spec["training"]["learningRate"] == 1e-6


def test_grpo_is_imported(run):
    result = run.config(TRL | {"reward_funcs": ["rewards.math.correct"], "reward_weights": [2], "num_generations": 4})
    rewards = [{"uri": "./rewards/math.py", "function": "correct", "weight": 2}]
    assert result.spec["grpo"] == {"rewards": rewards, "numGenerations": 4, "maxCompletionLength": 512}
    assert '"accuracy_reward" is in no file of yours' in run.config(TRL | {"reward_funcs": "accuracy_reward"}).refusal


def test_the_limit_on_tool_turns_is_carried_and_the_tools_are_asked_for(run):
    result = run.config(TRL | {"reward_funcs": ["rewards.correct"], "max_tool_calling_iterations": 2})
    assert (result.spec["grpo"]["maxToolTurns"], result.named("missing")) == (2, {"max_tool_calling_iterations"})


def test_a_handbook_mixture_becomes_sources_and_held_out_rows(run):
    entries = [
        {"id": "acme/chats", "config": "default", "split": "train_sft", "columns": ["messages"], "weight": 0.5},
        {"id": "acme/chats", "config": "hard", "columns": ["messages"], "weight": 1.0},
        {"id": "acme/unused", "columns": ["messages"], "weight": 0},
    ]
    mixture = {"datasets": entries, "test_split_size": 100, "seed": 0}
    imported = run.config({"model_name_or_path": "acme/base", "dataset_mixture": mixture}, "--strict")
    assert imported.spec["dataset"]["sources"] == [
        {"uri": "hf://acme/chats", "split": "train_sft", "format": "chat", "weight": 0.5},
        {"uri": "hf://acme/chats", "subset": "hard", "format": "chat"},
    ]
    assert imported.spec["dataset"]["eval"] == {"rows": 100}


def test_the_handbook_s_older_mixer_gives_its_test_split_too(run):
    mixer = {"dataset_mixer": {"acme/chats": 1.0}, "dataset_splits": ["train_sft", "test_sft"]}
    dataset = run.config({"model_name_or_path": "acme/base"} | mixer, "--strict").spec["dataset"]
    assert (dataset["uri"], dataset["split"]) == ("hf://acme/chats", "train_sft")
    assert dataset["eval"] == {"uri": "hf://acme/chats", "split": "test_sft"}


def test_the_handbook_s_chat_template_is_kept(run):
    template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    assert run.config(TRL | {"chat_template": template}, "--strict").spec["tokenizer"] == {"chatTemplate": template}
    assert "chat_template" in run.config(TRL | {"chat_template": "chatml"}).named("missing")


def test_a_recipe_for_orpo_is_not_taken_for_dpo(run):
    orpo = TRL | {"beta": 0.05, "output_dir": "data/base-orpo-v1"}
    assert "it is for ORPO" in run.config(orpo).refusal
    assert run.config(orpo, "--method", "dpo").spec["method"] == "dpo"
