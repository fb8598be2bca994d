"""One run on six layouts. Each job also bears some other burden that a real cluster would put on it."""

import json

import pytest

from e2e.support.kubectl import RESTRICTED_CONTAINER, TRAINER_IMAGE, eventually, scale_operator
from tests.support.plain_trl import train_with_plain_trl
from tests.support.run_folders import checkpoint_steps, losses
from tests.support.tiny_model import largest_difference, load_weights, pairs

# 27 rows in sixes leave a last batch of 3, and the eighth step is in the second epoch.
TRAINING = {"globalBatchSize": 6, "maxSteps": 8, "learningRate": 0.01}
LONG = "a" * 62
SIDECAR = {"name": "proxy", "image": TRAINER_IMAGE, "securityContext": RESTRICTED_CONTAINER}
SIDECAR["command"] = ["sh", "-c", "trap exit TERM; sleep infinity & wait"]
OWN_SHM = {
    "containers": [{"name": "trainer", "volumeMounts": [{"name": "mine", "mountPath": "/dev/shm"}]}],
    "volumes": [{"name": "mine", "emptyDir": {"medium": "Memory"}}],
}
LAYOUTS = {
    "7b-tune": ({"microBatchSize": 6}, 0, {"containers": [SIDECAR]}),
    "llama-3.1": ({"nodes": 2, "microBatchSize": 1}, 0, {"securityContext": {"runAsUser": 1000800000}}),
    "zero-3": ({"nodes": 2, "microBatchSize": 2}, 3, {}),
}
MORE_LAYOUTS = {
    "one-process": ({"microBatchSize": 6}, 0, {}),
    f"{LONG}1": ({"nodes": 2, "microBatchSize": 2}, 1, {}),
    f"{LONG}2": ({"nodes": 2, "microBatchSize": 3, "gradientCheckpointing": True}, 2, {}),
    "four-ranks": ({"nodes": 2, "devicesPerNode": 2}, 0, OWN_SHM),
}


def train_on(project, layouts):
    jobs = {
        name: project.start(
            name,
            lora={},
            training=TRAINING,
            dataset={"eval": {"uri": "pvc://disk/eval.jsonl", "overlap": "keep"}},  # plain TRL trains on every row
            output={"uri": f"pvc://disk/runs-{name}"},
            compute=compute,
            deepspeed={"stage": stage},
            checkpoints={"everySteps": 1, "keep": 1},
            podTemplate={"spec": pod},
        )
        for name, (compute, stage, pod) in layouts.items()
    }
    for job in jobs.values():
        job.reaches("Succeeded")
    return jobs


@pytest.fixture(scope="module")
def jobs(project):
    return train_on(project, LAYOUTS)


@pytest.fixture(scope="module")
def more_jobs(project):
    return train_on(project, MORE_LAYOUTS)


@pytest.fixture(scope="module")
def plain_trl(inputs, tmp_path_factory):
    return train_with_plain_trl(inputs / "model", pairs(27), pairs(7, seed=1), TRAINING, tmp_path_factory.mktemp("trl"))


def assert_trained_alike(job, one_process, plain_trl):
    folder, single = job.folder(), one_process.folder()
    for key, of_trl in zip(("loss", "evalLoss"), plain_trl, strict=True):
        assert losses(folder, key) == pytest.approx(losses(single, key), abs=1e-4)
        assert losses(folder, key) == pytest.approx(of_trl, abs=1e-4)
    assert job.status()["run"]["attempt"] == 1
    # Nodes that share a volume prune down to one whole checkpoint.
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["step-8"]
    assert checkpoint_steps(folder) == [8]


@pytest.mark.parametrize("name", LAYOUTS)
def test_ddp_and_zero_3_have_the_losses_of_one_process_and_of_plain_trl(jobs, plain_trl, name):
    assert_trained_alike(jobs[name], jobs["7b-tune"], plain_trl)


@pytest.mark.long
@pytest.mark.parametrize("name", MORE_LAYOUTS)
def test_so_has_every_other_layout(more_jobs, plain_trl, name):
    assert_trained_alike(more_jobs[name], more_jobs["one-process"], plain_trl)


def test_an_adapter_trained_under_zero_3_holds_every_tensor(jobs):
    adapter = jobs["zero-3"].folder() / "adapter"
    assert len(load_weights(adapter)) == 2 * 7 * 2
    assert largest_difference(adapter, jobs["7b-tune"].folder() / "adapter") < 1e-3


@pytest.mark.long
def test_two_pods_of_two_processes_are_four_ranks(more_jobs):
    logs = more_jobs["four-ranks"].folder() / "logs/attempt-1"
    assert sorted(path.name for path in logs.glob("rank-*")) == [f"rank-{rank}.log" for rank in range(4)]


def test_the_warnings_are_in_the_status_the_events_and_the_result(jobs):
    job = jobs["zero-3"]
    warnings = job.status()["warnings"]
    assert warnings == json.loads((job.folder() / "result.json").read_text())["warnings"]
    assert {"FewSteps", "UnusualLearningRate"} <= {each["reason"] for each in warnings}
    posted = [(event["type"], event["reason"]) for event in job.events()]
    assert [posted.count(("Warning", each["reason"])) for each in warnings] == [1] * len(warnings)


def test_the_status_mirrors_the_run_folder(jobs):
    job = jobs["zero-3"]
    status, written = job.status(), json.loads((job.folder() / "result.json").read_text())
    assert status["result"] | {"formatVersion": 1, "warnings": written["warnings"]} == written
    assert status["result"]["evalLoss"] < status["result"]["baseEvalLoss"]
    assert (status["progress"]["step"], status["progress"]["percent"]) == (8, 100)
    assert (status["progress"]["evalStep"], status["progress"]["evalLoss"]) == (8, status["result"]["evalLoss"])
    assert status["checkpoints"]["latest"]["uri"] == f"{status['run']['uri']}/checkpoints/step-8"
    assert status["run"]["deviceSeconds"] > 0
    assert [event["reason"] for event in job.events()][-3:] == ["Starting", "Training", "Completed"]


def test_the_stored_spec_is_the_applied_one(jobs):
    for job in jobs.values():
        stored = job.stored()
        assert stored["spec"] == job.manifest["spec"]
        assert "finalizers" not in stored["metadata"]
        assert list(stored["metadata"]["annotations"]) == ["kubectl.kubernetes.io/last-applied-configuration"]


def test_finished_jobs_have_no_children_and_get_none_from_a_restarted_operator(project, jobs):
    eventually(lambda: not any(job.children() for job in jobs.values()), 30)
    versions = {name: job.stored()["metadata"]["resourceVersion"] for name, job in jobs.items()}
    scale_operator(0)
    scale_operator(2)
    project.start("witness", suspend=True).reaches("Suspended")
    assert not any(job.children() for job in jobs.values())
    assert {name: job.stored()["metadata"]["resourceVersion"] for name, job in jobs.items()} == versions


def test_a_job_that_is_deleted_and_applied_again_adopts_its_result(project, jobs):
    job = jobs["zero-3"]
    result, weights = job.status()["result"], job.folder() / "adapter/adapter_model.safetensors"
    written_at = weights.stat().st_mtime_ns
    project.kubectl("delete", "ftj", job.name)
    with (project.disk / "train.jsonl").open("a") as file:
        file.write('{"prompt": "new", "completion": "row"}\n')
    project.apply(job.manifest)

    status = job.reaches("Succeeded", "Adopted")
    assert status["result"] == result
    assert (status["run"]["attempt"], status["run"]["deviceSeconds"]) == (0, 0)
    assert "Changed since then: dataset. Change trigger" in status["message"]
    assert weights.stat().st_mtime_ns == written_at
