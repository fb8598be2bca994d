import pytest

from tests.support.importing import LLAMA_FACTORY

INFO = "data/dataset_info.json"
FILE = {"file_name": "rows.json"}


def test_the_defaults_of_llama_factory_are_written_out(run):
    assert run.config(LLAMA_FACTORY | {"lora_rank": 4}).spec == {
        "model": {"uri": "hf://acme/base"},
        "dataset": {"uri": "./data/tickets.json", "format": "alpaca", "maxLength": 2048},
        "method": "sft",
        "lora": {"r": 4, "alpha": 8, "dropout": 0, "targetModules": ["all-linear"]},
        "training": {
            "epochs": 3,
            "globalBatchSize": 8,
            "learningRate": 5e-5,
            "scheduler": "linear",
            "warmupRatio": 0,
            "precision": "fp32",
            "extraArgs": {"router_aux_loss_coef": 0},
        },
        "output": {"uri": "./trainer_output"},
    }


def test_names_are_looked_up_in_the_users_dataset_info(run):
    chats = {"hf_hub_url": "acme/chats", "subset": "en", "formatting": "sharegpt", "columns": {"messages": "turns"}}
    run.write("mine/dataset_info.json", {"chats": chats, "faq": FILE | {"columns": {"prompt": "q", "response": "a"}}})
    config = LLAMA_FACTORY | {"dataset": "chats, faq", "dataset_dir": "mine", "max_samples": 50, "val_size": 10}
    dataset = run.config(config, "--strict").spec["dataset"]
    first = {"split": "train[:50]"}
    assert dataset["sources"] == [
        first | {"uri": "hf://acme/chats", "subset": "en", "format": "chat", "columns": {"messages": "turns"}},
        first
        | {"uri": "./mine/rows.json", "format": "promptCompletion", "columns": {"prompt": "q", "completion": "a"}},
    ]
    assert dataset["eval"] == {"rows": 10}


@pytest.mark.parametrize(
    ("settings", "entry", "message"),
    [
        ({"dataset": "ticket"}, FILE, '"ticket" is not in data/dataset_info.json. Did you mean tickets?'),
        ({"dataset_dir": "gone"}, FILE, '"gone/dataset_info.json" was not found'),
        ({}, FILE | {"columns": {"images": "pictures"}}, "tickets.columns.images: import takes only rows of text"),
        ({}, {"ms_hub_url": "acme/rows"}, "tickets.ms_hub_url: rows are read from Hugging Face's Hub or from files"),
        ({}, FILE | {"formatting": "sharegpt", "tags": {"user_tag": "client"}}, 'user_tag: it is "client"'),
        ({}, FILE | {"ranking": True}, "it must be true for dpo, and for dpo alone"),
        ({"finetuning_type": "freeze"}, FILE, 'finetuning_type: it is "freeze"'),
        ({"stage": "ppo"}, FILE, "stage: this release has no method ppo"),
        ({"do_train": False}, FILE, "this config trains nothing"),
    ],
)
def test_what_cannot_be_expressed_is_refused(run, settings, entry, message):
    run.write(INFO, {"tickets": entry})
    assert message in run.config(LLAMA_FACTORY | settings).refusal


def test_techniques_that_this_release_lacks_are_named(run):
    lacking = {"use_galore": True, "mask_history": True, "loraplus_lr_ratio": 16, "mix_strategy": "interleave_over"}
    assert run.config(LLAMA_FACTORY | lacking).named("missing") == set(lacking)


def test_a_template_also_sets_the_end_token(run):
    spec = run.config(LLAMA_FACTORY | {"template": "llama3", "finetuning_type": "full", "neat_packing": True}).spec
    assert spec["tokenizer"]["specialTokens"] == {"eos": "<|eot_id|>"}
    assert (spec["dataset"]["template"], spec["dataset"]["packing"], spec.get("lora")) == ("chat", "whole", None)


def test_pretraining_is_sft_on_wrapped_text(run):
    run.write(INFO, {"tickets": FILE | {"columns": {"prompt": "body"}}})
    dataset = run.config(LLAMA_FACTORY | {"stage": "pt"}).spec["dataset"]
    assert (dataset["format"], dataset["columns"], dataset["packing"]) == ("text", {"text": "body"}, "wrapped")


def test_dpo_is_imported(run):
    columns = {"messages": "turns", "chosen": "good", "rejected": "bad"}
    run.write(INFO, {"tickets": FILE | {"ranking": True, "formatting": "sharegpt", "columns": columns}})
    result = run.config(LLAMA_FACTORY | {"stage": "dpo", "pref_beta": 0.2})
    assert result.spec["dpo"] == {"beta": 0.2, "lossType": ["sigmoid"]}
    assert result.spec["dataset"]["columns"] == {"prompt": "turns", "chosen": "good", "rejected": "bad"}


def test_a_v1_config_has_defaults_of_its_own(run):
    run.write("data/sets.yaml", {"faq": {"path": "data/faq.json", "source": "local", "converter": "sharegpt"}})
    config = {"model": "acme/base", "train_dataset": "data/sets.yaml", "peft_config": {"name": "lora", "r": 4}}
    spec = run.config(config | {"micro_batch_size": 2}, "--strict").spec
    assert spec["dataset"] == {"uri": "./data/faq.json", "format": "chat", "template": "chat", "maxLength": 2048}
    assert spec["lora"] == {"r": 4, "alpha": 16, "dropout": 0.05, "targetModules": ["all-linear"]}
    expected = {"epochs": 3, "globalBatchSize": 2, "learningRate": 1e-4, "scheduler": "constant", "weightDecay": 0.01}
    assert expected.items() <= spec["training"].items()
