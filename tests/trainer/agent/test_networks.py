"""Whole pods on networks of the test's own: with no way out, and with hostNetwork on two nodes."""

import json
import os
import subprocess
import sys

import pytest

from finetune_api.protocol.job_file import STALL_FILE, STARTED_FILE
from finetune_api.status.reports import Outcome
from tests.support import networks
from tests.support.forked_ranks import ON_THE_STAND_IN, prepare_and_plan
from tests.support.hub_stand_in import hub_server
from tests.support.local_runs import finish, start
from tests.support.servers import serving
from tests.support.specs import env

ON_A_GPU = {
    "lora": {},
    "training": {"maxSteps": 2},
    "compute": {"accelerator": "nvidia", "deviceMemory": "80Gi", "compile": False},
    "output": {"samples": [{"prompt": "say red"}], "merge": True},
}


def test_a_job_on_a_gpu_asks_nothing_of_the_hub_or_of_any_other_host(here):
    config = json.loads((here / "model/config.json").read_text())
    (here / "model/config.json").write_text(json.dumps(config | {"attn_implementation": "org/kernel"}))
    hub, requests = hub_server(here / "hub"), []
    hub.verify_request = lambda _, address: requests.append(address) or True
    variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "CUDA_STAND_IN_ESCAPES": here / "escapes"}
    with serving(hub):
        result = finish(start(here, "alone", env=env(**variables, **ON_THE_STAND_IN), **ON_A_GPU))
    assert result["evalLoss"] < result["baseEvalLoss"]
    assert requests == []
    assert not (here / "escapes").exists()


@pytest.mark.long
def test_a_job_with_no_route_out_succeeds(here):
    with networks.machine() as (_, enter):
        process = start(here, "cut-off", within=enter, env=env(**ON_THE_STAND_IN), **ON_A_GPU)
        assert finish(process)["steps"] == 2


def train_on(nodes, job_file, seconds_to_meet):
    job = job_file(compute={"nodes": 2}, training={"maxSteps": 2, "globalBatchSize": 4})
    job.peers = networks.PEERS
    config = prepare_and_plan(job).config
    (config / STARTED_FILE).touch()
    (config / STALL_FILE).write_text("300")
    agent = (
        "from finetune_trainer.agent import __main__, rendezvous; "
        f"rendezvous._LIMIT_SECONDS = {seconds_to_meet}; __main__.main()"
    )
    pods = []
    for index, node in enumerate(nodes):
        (state := config / f"pod-{index}").mkdir()
        options = [f"--config={config}", f"--state={state}", f"--termination-log={state / 'message'}"]
        command = [*node, sys.executable, "-c", agent, "train", *options]
        pods.append(subprocess.Popen(command, env=os.environ | {"FINETUNE_NODE_RANK": str(index)}))
    for pod in pods:
        pod.wait(240)
    return [Outcome.model_validate_json(path.read_bytes()) for path in sorted(config.glob("pod-*/message"))]


@pytest.mark.long
def test_pods_that_share_their_nodes_networks_train_together(here, job_file):
    with networks.two_nodes(here) as nodes:
        outcomes = train_on(nodes, job_file, seconds_to_meet=300)
    assert [(each.kind, each.report.transport) for each in outcomes] == [("Succeeded", "gloo")] * 2


@pytest.mark.long
def test_pods_whose_ranks_cannot_meet_give_up_and_name_the_port(here, job_file):
    with networks.two_nodes(here) as nodes:
        networks.run(nodes[1], "ip rule add priority 1 ipproto tcp dport 29500 prohibit")
        outcomes = train_on(nodes, job_file, seconds_to_meet=10)
    failures = [each.failure for each in outcomes]
    assert {each.reason for each in failures} <= {"CommunicationError", "PeerLost"}
    assert any("did not meet at job-0.job:29500 in " in each.message for each in failures)
