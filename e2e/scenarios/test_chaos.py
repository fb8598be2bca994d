"""Every kind of fault, on ZeRO-3 and DDP and on every back end, in an order that CHAOS_SEED decides."""

import os
import statistics
from random import Random

import pytest

from e2e.support import kueue
from e2e.support.faults import SLOT, available_faults, endure, start_victim, the_second_node_cut_off
from e2e.support.kubectl import advertise, eventually
from tests.support.run_folders import assert_same_run, checkpoint_steps, losses

pytestmark = pytest.mark.scenario(name="chaos")

SEED = int(os.environ.get("CHAOS_SEED", "1"))
STEPS = 100
LAYOUTS = {"zero-3": 3, "ddp": 0}
BACKENDS = {"StatefulSet": None, "PyTorchJob": "training_operator", "JobSet": "jobsets"}  # and their controllers


@pytest.fixture(scope="module")
def timings():
    measured = []
    yield measured
    for title, seconds in zip(("next attempt's pods", "next step"), zip(*measured, strict=True), strict=False):
        summary = f"median {statistics.median(seconds):.2f} s, {min(seconds):.2f} to {max(seconds):.2f} s"
        print(f"\nFrom an evicted pod's exit to the {title}: {summary}, over {len(seconds)} evictions")


@pytest.fixture(scope="module", params=LAYOUTS)
def undisturbed(project, request):
    job = start_victim(project, request.param, LAYOUTS[request.param], STEPS, slow=None)
    job.reaches("Succeeded")
    return job


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_job_survives_its_faults_with_the_same_weights(request, project, undisturbed, timings, backend):
    """Each back end meets half of the faults on one layout, and the rest on the other."""
    if controller := BACKENDS[backend]:
        request.getfixturevalue(controller)
    half = (list(BACKENDS).index(backend) + bool(LAYOUTS[undisturbed.name])) % 2
    random = Random(SEED)
    faults = [*available_faults(), "eviction", "eviction"]
    random.shuffle(faults)
    job = start_victim(project, f"{undisturbed.name}-{backend.lower()}", LAYOUTS[undisturbed.name], STEPS, 2, backend)
    try:
        job.passes_step(5)  # so that there is a checkpoint to fall back on
        for fault in faults[half::2]:
            lost, measured = endure(job, fault, random)
            timings += measured
            print(f"\n{job.name} as a {backend}: {fault}: {lost} steps lost", end="", flush=True)
        job.hurry()
        job.reaches("Succeeded")
        assert_same_run(job.folder(), undisturbed.folder())
    finally:
        project.kubectl("delete", "ftj", job.name)


def test_a_writer_that_runs_on_on_a_lost_node_commits_nothing_once_it_is_replaced(project):
    if os.environ["CLUSTER_FLAVOUR"] != "native":
        pytest.skip("only the native cluster can cut a node off")
    settings = {"training": {"maxSteps": 150, "globalBatchSize": 1}, "checkpoints": {"everySteps": 1}}
    undisturbed = project.start_faulty("alone", **settings)
    second_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node2"]}]}
    preference = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": second_node}]}
    job = project.start_faulty(
        "zombie", slow=1.5, podTemplate={"spec": {"affinity": {"nodeAffinity": preference}}}, **settings
    )
    job.passes_step(1)
    assert job.pods()[0]["spec"]["nodeName"] == "node2"
    folder = job.folder()

    with the_second_node_cut_off():
        cut_at = checkpoint_steps(folder)[-1]
        job.wait(lambda status: status["run"]["attempt"] == 2)
        assert checkpoint_steps(folder)[-1] > cut_at + 10, "it went on writing while it was cut off"
        eventually(lambda: "a later attempt now trains" in (folder / "logs/attempt-1/rank-0.log").read_text())
        job.hurry()
        assert job.reaches("Succeeded")["run"]["failures"] == 0
    undisturbed.reaches("Succeeded")
    assert_same_run(folder, undisturbed.folder())


def test_a_job_with_min_nodes_goes_on_without_a_node_and_grows_back_with_the_same_losses(project):
    if os.environ["CLUSTER_FLAVOUR"] != "native":
        pytest.skip("only the native cluster can cut a node off")
    advertise(SLOT, 2)
    settings = {
        "training": {"maxSteps": 200, "globalBatchSize": 2, "learningRate": 0.001},
        "checkpoints": {"everySteps": 4},
    }
    undisturbed = project.start_faulty("steady", **settings)
    undisturbed.reaches("Succeeded")
    a_node_each = {"spec": {"containers": [{"name": "trainer", "resources": {"limits": {SLOT: "2"}}}]}}
    compute = {"nodes": 2, "minNodes": 1}
    job = project.start_faulty(
        "spot", slow=1, compute=compute, deepspeed={"stage": 3}, podTemplate=a_node_each, **settings
    )

    def trains_on(count):
        status = job.wait(
            lambda now: now["phase"] == "Running" and now["plan"]["nodes"] == count and "resumed" in now["message"]
        )
        return job.passes_step(status["progress"]["step"] + 3)

    job.passes_step(5 + Random(SEED).randrange(4))
    with the_second_node_cut_off():
        shrunk = trains_on(1)
        assert "training on 1 of 2 nodes" in shrunk["message"]
    grown = trains_on(2)
    assert grown["run"]["lostSteps"] == shrunk["run"]["lostSteps"] <= 4, "growing loses no step"
    job.hurry()
    run = job.reaches("Succeeded")["run"]
    assert (run["attempt"], run["failures"]) == (4, 0), job.describe()
    assert [event["reason"] for event in job.events()].count("Resized") == 2
    assert job.children() == []
    ours, theirs = losses(job.folder()), losses(undisturbed.folder())
    print(f"\nThe losses differ by {max(abs(ours[step] - theirs[step]) for step in theirs):.1e} at most", end="")
    assert ours == pytest.approx(theirs, abs=1e-4)


def test_a_save_of_40_seconds_fits_the_grace_period(project):
    job = project.start_faulty("slow-save", slow=1, variables={"SAVE_SECONDS": 40}, training={"maxSteps": 50})
    job.passes_step(1)
    job.edit(suspend=True)
    status = job.reaches("Suspended")
    assert checkpoint_steps(job.folder()) == [status["progress"]["step"]] == [max(losses(job.folder()))]


@pytest.mark.parametrize("backend", ["PyTorchJob", "JobSet"])
def test_a_runner_that_its_queue_suspends_loses_nothing(request, project, backend):
    request.getfixturevalue(BACKENDS[backend])
    compute = {"backend": backend, "queue": "team-a"}
    job = project.start_faulty(f"queued-{backend.lower()}", slow=0.5, training={"maxSteps": 30}, compute=compute)
    kueue.admit(job)
    job.passes_step(1)
    kueue.preempt(job)
    job.wait(lambda status: status["run"]["attempt"] == 2)
    job.hurry()
    kueue.admit(job)
    run = job.reaches("Succeeded")["run"]
    assert (run["attempt"], run["disruptions"], run["failures"], run["lostSteps"]) == (2, 1, 0, 0)
    assert any("preempted by its queue" in event["message"] for event in job.events())


def test_a_device_out_of_memory_costs_no_retry_and_changes_the_losses_by_rounding_alone(project, training_operator):
    """The leaner plan sums the loss in another order, so the weights' last bits differ."""
    settings = {"training": {"maxSteps": 8}, "checkpoints": {"everySteps": 2}}
    fitted = project.start_faulty("fitted", **settings)
    jobs = [
        project.start_faulty(f"tight-{index}", compute={"backend": each, "microBatchSize": None}, **settings)
        for index, each in enumerate(["StatefulSet", "PyTorchJob"])
    ]
    for job in jobs:
        (job.cues / "fault").write_text("oom:0:4")
    fitted.reaches("Succeeded")
    for job in jobs:
        status = job.reaches("Succeeded")
        assert (status["lastFailure"]["reason"], status["run"]["failures"]) == ("DeviceOutOfMemory", 0)
        assert status["plan"]["gradientAccumulation"] > 1
        assert losses(job.folder()) == pytest.approx(losses(fitted.folder()), abs=1e-4)
