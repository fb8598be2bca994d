"""A job's pods as processes: prepare under this Python, and training under one that may have the Gaudi lock."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from finetune_api.protocol.requests import MODULE, REQUEST_FILE, RunStep
from finetune_api.status.plan import Hardware
from finetune_api.status.reports import Outcome
from finetune_cli.trainer import read_replies
from finetune_operator.manifests.workloads import config_files
from finetune_operator.planning.deepspeed_config import deepspeed_config
from finetune_operator.planning.deepspeed_input import merged, read_overrides
from finetune_operator.planning.plan import make_plan
from finetune_trainer.runtime.channel import AgentChannel
from tests.support.environment import ROOT

SHORT = {
    "dataset": {"eval": {"uri": "./eval.jsonl"}},
    "training": {"globalBatchSize": 6, "maxSteps": 6, "learningRate": 0.01, "precision": "fp32"},
    "compute": {"accelerator": "gaudi", "deviceMemory": "94Gi", "microBatchSize": 2},
    "reporting": {"everySteps": 1},
}
# Keeps accelerate and DeepSpeed, which would put tensors on a card, on the CPU.
_NO_CARD = {"ACCELERATE_BYPASS_DEVICE_MAP": "true", "ACCELERATE_TORCH_DEVICE": "cpu", "DS_ACCELERATOR": "cpu"}


def train(here, job_file, name, *changes, python=sys.executable):
    """Returns the outcome, and the calls into the stand-in for Habana's bridge, by name."""
    from finetune_trainer.prepare.folder import prepare_folder

    fields = SHORT
    for each in changes:
        fields = merged(fields, each)
    job, pod = job_file(**fields).model_copy(update={"run_name": name}), Path(tempfile.mkdtemp(dir=here))
    (pod / "job.json").write_text(json.dumps(job.to_json()))
    facts = prepare_folder(AgentChannel(pod, pod, os.getpid())).facts

    pod = Path(tempfile.mkdtemp(dir=here))
    overrides = read_overrides(job.spec, None, facts.global_batch_size)
    on_gaudi = job.spec.compute.accelerator == "gaudi"
    job.plan = make_plan(job.spec, facts, overrides, Hardware() if on_gaudi else Hardware(device_bytes=2**33))
    for file, text in config_files(job, deepspeed_config(job.spec, job.plan, overrides)).items():
        (pod / file).write_text(text)

    paths = [ROOT / "crds", ROOT / "trainer_image", *[ROOT / "tests/support/habana_stand_in"] * on_gaudi]
    environment = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "HABANA_STAND_IN_CALLS": str(pod / "calls")}
    (pod / "calls").touch()
    (pod / REQUEST_FILE).write_text(RunStep(step="train").model_dump_json())
    command = [python, "-m", MODULE, f"--config={pod}", f"--state={pod}"]
    agent = subprocess.run(
        command, env=os.environ | _NO_CARD | environment, capture_output=True, text=True, timeout=600
    )
    outcome = next(read_replies(agent.stdout.split("\n"), Outcome))
    assert outcome.kind == "Succeeded", agent.stdout + agent.stderr
    calls = {}
    for line in map(json.loads, (pod / "calls").read_text().splitlines()):
        calls.setdefault(line.pop("call"), []).append(line)
    return outcome, calls
