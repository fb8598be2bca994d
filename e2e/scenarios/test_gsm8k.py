"""A real model and real rows, on two nodes under ZeRO-3."""

import shutil
import subprocess

import pytest

from e2e.support.kubectl import plain_pod
from tests.support.environment import public_data, real_model
from tests.support.specs import env

pytestmark = pytest.mark.scenario(name="gsm8k")

LOAD = """
import sys
from peft import AutoPeftModelForCausalLM
model = AutoPeftModelForCausalLM.from_pretrained(sys.argv[1])
print(sum(bool(weight.any()) for name, weight in model.named_parameters() if "lora_B" in name), "trained")
"""


def test_smollm2_learns_gsm8k_and_another_user_loads_the_adapter(project):
    for name in ("gsm8k-train-1000.jsonl", "gsm8k-test-200.jsonl"):
        shutil.copy(public_data(name), project.disk)
    shutil.copytree(real_model(), project.disk / "hub/models/HuggingFaceTB/SmolLM2-135M-Instruct")
    hub = env(HF_ENDPOINT=project.start_hub())
    job = project.start(
        "gsm8k",
        model={"uri": "hf://HuggingFaceTB/SmolLM2-135M-Instruct"},
        dataset={
            "uri": "pvc://disk/gsm8k-train-1000.jsonl",
            "columns": {"prompt": "question", "completion": "answer"},
            "eval": {"uri": "pvc://disk/gsm8k-test-200.jsonl", "split": "train[:32]"},
        },
        lora={},
        training={"maxSteps": 10, "globalBatchSize": 8, "learningRate": 2e-4},
        output={"samples": [{"prompt": "A box holds 6 eggs. How many eggs are in 4 boxes?"}]},
        compute={"nodes": 2},
        deepspeed={"stage": 3},
        env=hub,
    )
    command = ["kubectl", "-n", project.namespace, "get", "ftj", "-w"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            job.reaches("Running")
            assert len({pod["spec"]["nodeName"] for pod in job.pods()}) == 2
            project.kubectl("wait", "--for=condition=Complete", "ftj/gsm8k", "--timeout=20m")
        finally:
            watch.terminate()
            print(shown := watch.stdout.read())
    assert all(f" {step}/10 " in shown for step in range(1, 11))
    result = job.status()["result"]
    print(result)
    assert result["evalLoss"] < result["baseEvalLoss"]

    adapter = result["uri"].replace("pvc://disk", "/disk")
    reader = plain_pod("reader", ["python", "-c", LOAD, adapter], claim="disk", user=4242)
    reader["spec"]["containers"][0]["env"] += hub
    project.apply(reader)
    project.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/reader", "--timeout=3m")
    assert f"{30 * 7} trained" in project.kubectl("logs", "reader").stdout
