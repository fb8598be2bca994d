"""What holds for every tool."""

import io
import json
import os
import subprocess
import sys

import pytest
import yaml

from tests.support.importing import AXOLOTL, LLAMA_FACTORY, TRL

every_tool = pytest.mark.parametrize("config", [TRL, AXOLOTL, LLAMA_FACTORY], ids=["trl", "axolotl", "llama-factory"])
SECRET = "hf_NotARealToken"
ZERO3 = {"zero_optimization": {"stage": 3, "offload_param": {"device": "cpu"}}, "train_batch_size": "auto"}


@every_tool
def test_json_is_the_same_manifest_and_nothing_else(run, config):
    manifest = json.loads(run.config(config, "-o", "json").out)
    assert manifest == yaml.safe_load(run.config(config).out)
    assert manifest["metadata"] == {"name": "config"}


@every_tool
def test_an_unknown_setting_is_named_on_standard_error_and_in_the_manifest(run, config):
    result = run.config(config | {"moon_phase": "full"})
    assert result.named("missing") == {"moon_phase"}
    assert result.out.startswith("# missing: moon_phase: ")
    assert result.spec == run.config(config, "--strict").spec
    assert "moon_phase" in run.config(config | {"moon_phase": "full"}, "--strict").refusal


@every_tool
def test_options_set_the_devices_the_name_and_the_output(run, config):
    alone = run.config(config).spec
    result = run.config(config, "--devices", "4", "--nodes", "2", "--name", "7b", "--output-uri", "pvc://models/x")
    assert "compute" not in alone
    assert result.spec["compute"] == {"nodes": 2, "devicesPerNode": 4}
    assert result.spec["training"]["globalBatchSize"] == 8 * alone["training"]["globalBatchSize"]
    assert result.spec["output"] == {"uri": "pvc://models/x"}
    assert yaml.safe_load(result.out)["metadata"] == {"name": "7b"}


@every_tool
def test_a_credential_is_named_but_never_shown(run, config):
    run.write("ds.json", ZERO3 | {"comet": {"api_key": SECRET}})
    secrets = {"hub_token": SECRET, "swanlab_api_key": SECRET, "odd_name": SECRET, "deepspeed": "ds.json"}
    result = run.config(config | secrets | {"env": {"HF_TOKEN": SECRET, "OTHER": SECRET}})
    assert result.code == 0
    assert SECRET not in result.out + result.err
    assert result.named("check") >= {"hub_token", "swanlab_api_key", "HF_TOKEN", "OTHER", "deepspeed.comet.api_key"}


def test_an_address_loses_its_credentials(run):
    rows = [{"path": f"https://me:{SECRET}@files.example/a.jsonl?sig={SECRET}", "type": "alpaca"}]
    result = run.config(AXOLOTL | {"datasets": rows, "mlflow_tracking_uri": f"http://me:{SECRET}@mlflow.example"})
    assert SECRET not in result.out + result.err
    assert result.spec["dataset"]["uri"] == "https://files.example/a.jsonl"
    assert result.spec["reporting"]["mlflow"] == {"uri": "http://mlflow.example"}


@every_tool
def test_a_deepspeed_file_is_found_above_the_config_and_carried_over(run, config):
    run.write("project/ds/zero3.json", ZERO3)
    result = run.call(run.write("project/examples/job.yaml", config | {"deepspeed": "ds/zero3.json"}))
    kept = {"zero_optimization": {"offload_param": {"device": "cpu"}}, "train_batch_size": "auto"}
    assert result.spec["deepspeed"] == {"stage": 3, "config": kept}
    assert run.config(config | {"deepspeed": "gone.json"}).named("missing") == {"deepspeed"}


def test_a_deepspeed_file_decides_the_scheduler_and_must_agree_on_the_rest(run):
    run.write("ds.json", ZERO3 | {"scheduler": {"type": "WarmupLR"}})
    assert run.config(TRL | {"deepspeed": "ds.json"}).spec["training"]["scheduler"] == "constant_with_warmup"
    run.write("ds.json", ZERO3 | {"gradient_clipping": 5})
    assert "gradient_clipping is 5" in run.config(TRL | {"deepspeed": "ds.json"}).refusal


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": "fast"}, 'learning_rate is "fast", but it must be a number'),
        ({"learning_rate": 0}, "training.learningRate: 0 is refused"),
        ({"per_device_train_batch_size": 2.5}, "per_device_train_batch_size is 2.5, but it must be a whole number"),
        ({"gradient_accumulation_steps": 0}, "gradient_accumulation_steps is 0, but it must be a number from 1 up"),
        ({"bf16": "perhaps"}, 'bf16 is "perhaps", but it must be true or false'),
        ({"model_revision": 1234567}, "model_revision is 1234567, but it must be one text. Put it in quotes"),
        ({"max_length": 9, "max_seq_length": 8}, "max_seq_length is 8, but max_length is the same setting"),
        ({"model_name_or_path": "gpt2"}, '"gpt2" is no folder here, and no full name on the Hub. Write org/name'),
        ({"dataset_name": None}, "dataset_name: it is not set"),
        ({"datasets": ["acme/tickets"]}, "datasets is a list, but it must be a list of mappings"),
        ({"use_peft": True, "load_in_4bit": True, "load_in_8bit": True}, "both 4 and 8 bits are asked for"),
        ({"load_in_4bit": True}, "load_in_4bit: quantized weights cannot train"),
    ],
)
def test_a_bad_value_is_refused_with_its_cure(run, change, message):
    assert message in run.config(TRL | change).refusal


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold one mapping"),
        ("- a\n", "must hold one mapping"),
        ("a: b\n\tc: d\n", "config.yaml line 2 is no YAML"),
        ("kind: FineTuneJob\n", "no training config of TRL, axolotl or LLaMA-Factory"),
    ],
)
def test_a_file_that_is_no_config_is_refused(run, text, message):
    assert message in run.config(text).refusal


def test_a_wrong_call_exits_2(run):
    assert [run.call().code, run.config(TRL, "--devices", "0").code, run.call("absent.yaml").code] == [2, 2, 1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_same_manifest(run, encoding):
    text = yaml.safe_dump(TRL) + "learning_rate: 3e-5\neval_strategy: no\neos_token: 'Ende: é'\n"
    spec = run.config(text.replace("\n", "\r\n").encode(encoding)).spec
    assert spec == run.config(text).spec
    assert (spec["training"]["learningRate"], spec["tokenizer"]["specialTokens"]["eos"]) == (3e-5, "Ende: é")


@pytest.mark.parametrize("text", ["no", "1e5", "007", "a: b # c", "two\nlines "])
def test_text_stays_text(run, text):
    spec = run.call(run.write("config.json", LLAMA_FACTORY | {"default_system": text})).spec
    assert spec["dataset"]["systemPrompt"] == text


@pytest.mark.parametrize("text", [yaml.safe_dump(TRL), "trl sft --model_name_or_path acme/base --dataset_name a/b"])
def test_standard_input_is_read(run, monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert yaml.safe_load(run.call("-").out)["metadata"] == {"name": "base-sft"}


def test_a_settings_name_cannot_drive_the_terminal(run):
    assert "missing: \\x1b[2Jodd" in run.config(TRL | {"\x1b[2Jodd": 1}).err


def test_an_accent_survives_a_terminal_that_is_not_utf_8(run):
    command = [sys.executable, "-m", "finetune_cli.app", "import", run.write("a.yaml", TRL | {"output_dir": "café"})]
    done = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert yaml.safe_load(done.stdout)["spec"]["output"]["uri"] == "./café"
