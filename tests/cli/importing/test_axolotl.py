import jinja2
import pytest

from tests.support.importing import AXOLOTL

QLORA = {"adapter": "qlora", "load_in_4bit": True, "lora_r": 4, "lora_alpha": 8, "lora_target_linear": True}


def with_rows(**entry):
    return AXOLOTL | {"datasets": [{"path": "acme/tickets"} | entry]}


def test_the_defaults_of_axolotl_are_written_out(run):
    result = run.config(AXOLOTL | QLORA | {"wandb_project": None})
    assert result.spec == {
        "model": {"uri": "hf://acme/base", "quantization": "4bit"},
        "dataset": {"uri": "hf://acme/tickets", "format": "alpaca", "template": "plain", "maxLength": 512},
        "method": "sft",
        "lora": {"r": 4, "alpha": 8, "dropout": 0, "targetModules": ["all-linear"]},
        "training": {
            "epochs": 1,
            "globalBatchSize": 1,
            "learningRate": 1e-4,
            "scheduler": "cosine",
            "warmupRatio": 0.03,
            "extraArgs": {"router_aux_loss_coef": 0},
        },
        "output": {"uri": "./model-out"},
    }
    assert result.named("differs") == {"sequence_len", "warmup_steps"}


@pytest.mark.parametrize(
    ("settings", "total"),
    [
        ({"micro_batch_size": 2, "gradient_accumulation_steps": 3}, 24),
        ({"micro_batch_size": 2, "batch_size": 10}, 40),
        ({"micro_batch_size": 2, "context_parallel_size": 2}, 4),
    ],
)
def test_the_batch_is_counted_over_the_devices_that_take_rows_of_their_own(run, settings, total):
    assert run.config(AXOLOTL | settings, "--devices", "4").spec["training"]["globalBatchSize"] == total


@pytest.mark.parametrize(
    ("settings", "precision"),
    [
        ({"bf16": "auto"}, None),
        ({"bf16": "auto", "fp16": True}, "fp16"),
        ({"bf16": False}, "fp32"),
        ({"bf16": True}, "bf16"),
    ],
)
def test_precision(run, settings, precision):
    assert run.config(AXOLOTL | settings).spec["training"].get("precision") == precision


def test_a_balancing_loss_that_is_asked_for_keeps_the_models_weight(run):
    result = run.config(AXOLOTL | {"model_config": {"output_router_logits": True, "rope_theta": 1}})
    assert "extraArgs" not in result.spec["training"]
    assert result.named("missing") == {"model_config.rope_theta"}


def test_an_evaluation_set_does_not_inherit_the_slice_or_the_columns(run):
    config = with_rows(type="chat_template", field_messages="turns", split="train[:9]", name="en")
    dataset = run.config(config | {"test_datasets": [{"path": "acme/held", "type": "chat_template"}]}).spec["dataset"]
    assert (dataset["columns"], dataset["split"]) == ({"messages": "turns"}, "train[:9]")
    neutral = {"split": "train", "subset": "default", "columns": {}}
    assert dataset["eval"] == {"uri": "hf://acme/held", "format": "chat"} | neutral


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("chatml", "<|im_start|>user\nHi <|im_end|>\n<|im_start|>assistant\n"),
        (
            "llama3",
            "<s><|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n",
        ),
    ],
)
def test_a_common_chat_format_is_written_out(run, name, text):
    template = jinja2.Template(run.config(AXOLOTL | {"chat_template": name}).spec["tokenizer"]["chatTemplate"])
    messages = [{"role": "user", "content": "Hi "}]
    assert template.render(messages=messages, bos_token="<s>", add_generation_prompt=True) == text


def test_tokens_in_the_old_form_and_the_new(run):
    old = run.config(AXOLOTL | {"tokens": {"pad_token": "<p>"}}).spec["tokenizer"]
    new = run.config(AXOLOTL | {"tokens": ["<t>"], "special_tokens": {"pad_token": "<p>"}}).spec["tokenizer"]
    assert old == {"specialTokens": {"pad": "<p>"}}
    assert new == old | {"addTokens": ["<t>"]}


def test_fsdp_becomes_the_highest_stage_that_the_weights_allow(run):
    fsdp = {"fsdp_config": {"offload_params": True}}
    assert run.config(AXOLOTL | fsdp).spec["deepspeed"] == {"stage": 3, "offload": "all"}
    assert run.config(AXOLOTL | fsdp | QLORA).spec["deepspeed"] == {"stage": 3, "offload": "all"}
    in_8bit = {"adapter": "lora", "load_in_8bit": True}
    assert run.config(AXOLOTL | fsdp | in_8bit).spec["deepspeed"] == {"stage": 2, "offload": "optimizer"}


@pytest.mark.parametrize(
    ("config", "kind", "setting"),
    [
        (AXOLOTL | {"qat": {"weight_dtype": "int4"}}, "missing", "qat"),
        (AXOLOTL | {"optimizer": "muon"}, "missing", "optimizer"),
        (AXOLOTL | {"plugins": ["my.Plugin"]}, "missing", "plugins (Plugin)"),
        (AXOLOTL | {"base_model": "acme/base-AWQ"}, "missing", "base_model"),
        (AXOLOTL | {"adapter": "lora", "lora_target_modules": ".*mlp.*"}, "missing", "lora_target_modules"),
        (with_rows(type="chat_template", roles_to_train=["user"]), "missing", "datasets[0].roles_to_train"),
        (with_rows(type={"format": "Q: {instruction}"}), "missing", "datasets[0].type"),
        (with_rows(type="alpaca", shards=4), "missing", "datasets[0].shards"),
        (AXOLOTL | {"chat_template": "gemma3"}, "differs", "chat_template"),
        (AXOLOTL | {"gradient_checkpointing": "offload"}, "left out", "gradient_checkpointing"),
        (AXOLOTL | {"relora": False}, "left out", "relora"),
        (AXOLOTL | {"liger_rope": True}, "left out", "liger_rope"),
        (AXOLOTL | {"rl": "orpo"}, "cannot import", "rl"),
        (AXOLOTL | {"processor_type": "AutoProcessor"}, "cannot import", "processor_type"),
        (with_rows(type="my.strategy"), "cannot import", "datasets[0].type"),
        (with_rows(type="chat_template", message_field_role="who"), "cannot import", "datasets[0].message_field_role"),
    ],
)
def test_what_does_not_carry_over_is_named_for_what_it_costs(run, config, kind, setting):
    result = run.config(config)
    assert setting in result.named(kind)
    assert result.code == (kind == "cannot import")


def test_an_adapter_to_go_on_from_becomes_lora_from(run):
    result = run.config(AXOLOTL | QLORA | {"lora_model_dir": "./first"})
    assert result.spec["lora"] == {"from": {"uri": "./first"}}


def test_dpo_is_imported(run):
    result = run.config(with_rows(type="chatml.intel") | {"rl": "ipo", "rl_beta": 0.2, "sample_packing": True})
    assert result.spec["dpo"] == {"beta": 0.2, "lossType": ["ipo"]}
    assert result.spec["dataset"]["columns"] == {"prompt": "question"}
