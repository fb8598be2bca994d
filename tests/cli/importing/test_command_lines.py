import pytest

from tests.support.importing import AXOLOTL, LLAMA_FACTORY, TRL

ARGUMENTS = "--model_name_or_path acme/base --dataset_name acme/tickets"
SECRET = "hf_NotARealToken"
SCRIPT = f"""#!/bin/bash
# It's the nightly run: trl sft --learning_rate 1
set -e
export HF_TOKEN={SECRET}
MODEL="acme/base"; RATE=${{RATE:-3e-4}}
python prepare.py input.txt && \\
trl sft --model_name_or_path "$MODEL" \\
    --dataset-name=acme/tickets \\\x20
    --learning_rate $RATE --use_peft --packing False \\
    --lora_target_modules q_proj k_proj --eos_token '<|$end|>' \\
    --lr_scheduler_type cosine_with_min_lr --lr_scheduler_kwargs "{{\\"min_lr\\": 1e-6}}" \\
    --hub_token $HF_TOKEN --run_name "run-$(date +%s)" "$@" 2>&1 | tee train.log
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_script_means_what_its_config_would(run, line_end):
    result = run.call(run.write("train.sh", SCRIPT.replace("\n", line_end)), "--strict")
    settings = {
        "learning_rate": 3e-4,
        "use_peft": True,
        "lora_target_modules": ["q_proj", "k_proj"],
        "eos_token": "<|$end|>",
        "lr_scheduler_type": "cosine_with_min_lr",
        "lr_scheduler_kwargs": {"min_lr": 1e-6},
    }
    assert result.spec == run.config(TRL | settings).spec
    assert SECRET not in result.out + result.err
    assert {"HF_TOKEN", "hub_token"} <= result.named("check")


def test_a_command_line_may_be_words_or_one_text(run):
    line = f"HF_TOKEN={SECRET} trl sft {ARGUMENTS} --hub_token={SECRET}"
    for result in (run.call("--", *line.split()), run.call(line), run.call("--", *line.split()[3:])):
        assert result.spec == run.config(TRL).spec
        assert SECRET not in result.out + result.err


@pytest.mark.parametrize(
    ("command", "nodes", "devices", "deepspeed"),
    [
        ("trl sft --num_processes 4", 1, 4, None),
        ("trl sft --accelerate_config zero2", 1, 8, {"stage": 2}),
        ("CUDA_VISIBLE_DEVICES=0,3 python -m trl.scripts.sft", 1, 2, None),
        ("torchrun --nnodes 2 --nproc-per-node=4 trl/scripts/sft.py", 2, 4, None),
        ("deepspeed --num_gpus 2 train.py", 1, 2, None),
        ("accelerate launch --config_file zero3.yaml sft.py", 2, 8, {"stage": 3, "offload": "optimizer"}),
        (
            "accelerate launch --config_file zero3.yaml --num_processes 4 sft.py",
            2,
            2,
            {"stage": 3, "offload": "optimizer"},
        ),
    ],
)
def test_a_launcher_tells_the_devices(run, command, nodes, devices, deepspeed):
    zero = {"zero_stage": 3, "offload_optimizer_device": "cpu", "offload_param_device": "none"}
    run.write("zero3.yaml", {"num_machines": 2, "num_processes": 16, "deepspeed_config": zero})
    spec = run.call(f"{command} {ARGUMENTS} --per_device_train_batch_size 3").spec
    assert (spec["compute"].get("nodes", 1), spec["compute"]["devicesPerNode"]) == (nodes, devices)
    assert spec["training"]["globalBatchSize"] == 3 * nodes * devices
    assert spec.get("deepspeed") == deepspeed


@pytest.mark.parametrize(
    ("config", "command"),
    [
        (TRL, "trl sft --config job.yaml --learning_rate 0.5"),
        (TRL, "job.yaml --learning_rate 0.5"),
        (AXOLOTL, "axolotl train job.yaml --learning-rate 0.5"),
        (AXOLOTL, "accelerate launch -m axolotl.cli.train job.yaml --learning_rate=0.5"),
        (LLAMA_FACTORY, "llamafactory-cli train job.yaml learning_rate=0.5"),
    ],
)
def test_arguments_override_the_config_that_they_name(run, config, command):
    run.write("job.yaml", config | {"learning_rate": 0.1})
    assert run.call("--", *command.split()).spec == run.config(config | {"learning_rate": 0.5}).spec


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"trl sft {ARGUMENTS} --learning_rate=$HOME", "learning_rate needs $HOME, which only a shell can fill in"),
        (f"HF_TOKEN={SECRET} trl sft {ARGUMENTS} --output_dir a/$HF_TOKEN", "output_dir needs $HF_TOKEN"),
        (f"trl sft {ARGUMENTS} --hub_token '{SECRET}", "a ' that is never closed"),
        (f"trl sft {SECRET} {ARGUMENTS}", "Argument 1 belongs to no option"),
        (f"trl sft {ARGUMENTS}; trl dpo {ARGUMENTS}", "has 2 training commands"),
        (f"train --hub_token {SECRET}", "has 0 training commands"),
        (f"trl rloo {ARGUMENTS}", "this release has no method rloo"),
        ("trl sft --config gone.yaml", '"gone.yaml" was not found'),
    ],
)
def test_a_command_that_cannot_be_read_is_refused(run, line, message):
    refusal = run.call(line).refusal
    assert message in refusal
    assert SECRET not in refusal
