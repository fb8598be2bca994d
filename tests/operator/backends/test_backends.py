"""JobSet and PyTorchJob as back ends, gangs, and Kueue in front of any back end."""

import json
from dataclasses import replace

import pytest

from finetune_operator.lifecycle.decision import PatchChild
from finetune_operator.lifecycle.observation import Refusal, WarningEvent, read_admission, read_child
from finetune_operator.lifecycle.pods import Waiting, read_pod
from tests.operator.model_cluster import SUCCEEDED, ModelCluster, stopped

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"


def prepared(**changes):
    return ModelCluster(**changes).prepare()


def pytorch_job(nodes=3, **changes):
    return prepared(compute={"backend": "PyTorchJob", "nodes": nodes, "devicesPerNode": 8}, **changes)


def test_a_pytorch_job_has_a_master_and_workers_that_are_never_restarted():
    *_, files, _, runner = pytorch_job().bodies
    name, replicas = runner["metadata"]["name"], runner["spec"]["pytorchReplicaSpecs"]
    assert {kind: (each["replicas"], each["restartPolicy"]) for kind, each in replicas.items()} == {
        "Master": (1, "Never"),
        "Worker": (2, "Never"),
    }
    assert runner["spec"]["nprocPerNode"] == "8"
    job = json.loads(files["data"]["job.json"])
    assert job["peers"] == [f"{name}-master-0", f"{name}-worker-0", f"{name}-worker-1"]
    assert list(pytorch_job(nodes=1).bodies[-1]["spec"]["pytorchReplicaSpecs"]) == ["Master"]


def test_the_users_trainer_becomes_pytorch_and_only_the_injected_container_may_be_root():
    limit = {"name": "LIMIT", "valueFrom": {"resourceFieldRef": {"containerName": "trainer", "resource": "limits.cpu"}}}
    containers = [
        {"name": "trainer", "resources": {"requests": {"cpu": 0.5}}},
        {"name": "proxy", "image": "x", "env": [limit]},
    ]
    runner = pytorch_job(podTemplate={"spec": {"containers": containers}}).bodies[-1]
    pod = runner["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]
    trainer, proxy = pod["containers"]
    assert (trainer["name"], trainer["resources"]["requests"]["cpu"]) == ("pytorch", "0.5")
    assert proxy["env"][0]["valueFrom"]["resourceFieldRef"]["containerName"] == "pytorch"
    assert "runAsNonRoot" not in pod["securityContext"]
    assert trainer["securityContext"]["runAsNonRoot"] is proxy["securityContext"]["runAsNonRoot"] is True


def test_a_workers_rank_and_exit_are_read_from_the_training_operators_names():
    theirs = {"training.kubeflow.org/replica-type": "worker", "training.kubeflow.org/replica-index": "1"}
    status = {"containerStatuses": [{"name": "pytorch", "state": {"terminated": {"exitCode": 3}}}]}
    metadata = {"name": "p", "uid": "u", "labels": {"finetune.dev/workload": "w", **theirs}}
    pod = read_pod({"metadata": metadata, "spec": {}, "status": status})
    assert (pod.index, pod.exit.code) == (2, 3)


def test_a_missing_kind_stays_named_across_a_restart_and_clears_by_itself():
    cluster = pytorch_job()
    cluster.delete_child(cluster.children[-1])
    seen = replace(cluster.observe(), refusal=Refusal(cluster.status.ledger.workload.name, 404, "not found"))
    assert cluster.reconcile(seen, writes=1).needs_resync
    refused = cluster.status
    assert (refused.phase, refused.reason) == ("Pending", "BackendUnavailable")
    assert cluster.reconcile().status == refused
    assert cluster.settle().phase == "Running"


def test_a_kind_with_no_controller_is_named_and_its_refusals_outrank_that():
    cluster = pytorch_job()
    assert cluster.status.phase == "Starting"
    cluster.now += 10
    assert "No controller has taken up" in cluster.reconcile().status.message
    cluster.warnings = [WarningEvent(cluster.children[-1].uid, "FailedCreatePod", "x is forbidden: exceeded quota: q")]
    assert cluster.reconcile().status.reason == "QuotaExceeded"


def test_a_worker_that_gives_up_on_its_master_costs_no_retry():
    cluster = pytorch_job()
    cluster.make_pods()
    gave_up = Waiting("init-pytorch", "Error", "it exited with code 1")
    cluster.update(cluster.current_pods()[1], node="n", finished=True, waiting=(gave_up,))
    status = cluster.reconcile().status
    assert (status.reason, status.run.failures) == ("PartlyScheduled", 0)


def test_a_jobset_is_one_indexed_job_whose_pods_are_never_replaced():
    half_a_core = {"spec": {"containers": [{"name": "trainer", "resources": {"requests": {"cpu": 0.5}}}]}}
    *_, files, _, runner = prepared(compute={"backend": "JobSet", "nodes": 2}, podTemplate=half_a_core).bodies
    name, (replicated,) = runner["metadata"]["name"], runner["spec"]["replicatedJobs"]
    job = replicated["template"]["spec"]
    assert (job["completionMode"], job["completions"], job["backoffLimitPerIndex"]) == ("Indexed", 2, 0)
    assert job["template"]["spec"]["restartPolicy"] == "Never"
    assert job["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "0.5"
    assert json.loads(files["data"]["job.json"])["peers"] == [f"{name}-t-0-0.{name}", f"{name}-t-0-1.{name}"]


def test_a_jobset_that_runs_has_no_condition_and_yet_has_a_controller():
    body = {"metadata": {"name": "a", "uid": "u", "creationTimestamp": "2027-01-01T00:00:00Z"}, "spec": {}}
    assert read_child("JobSet", body).unanswered_since
    assert not read_child("JobSet", body | {"status": {"replicatedJobsStatus": [{"name": "t"}]}}).unanswered_since


@pytest.mark.parametrize(("compute", "least"), [({"nodes": 4}, "4"), ({"nodes": 4, "minNodes": 2}, "2")])
def test_a_statefulset_is_one_gang_of_the_pods_that_the_job_cannot_do_without(compute, least):
    runner = prepared(compute=compute, training={"globalBatchSize": 8}).bodies[-1]
    gang = {"scheduling.volcano.sh/group-min-member": least, "kai.scheduler/min-member": least}
    assert runner["metadata"]["annotations"] == gang


def hold(cluster):
    cluster.make_pods()
    for pod in cluster.current_pods():
        cluster.update(pod, gated=True)


def admit(cluster):
    cluster.update_child(cluster.children[-1], suspended=False)
    for pod in cluster.current_pods():
        cluster.update(pod, gated=False)


@pytest.mark.parametrize("backend", ["StatefulSet", "JobSet", "PyTorchJob"])
def test_a_queue_counts_toward_no_deadline_preempts_for_free_and_gets_its_quota_back(backend):
    compute = {"backend": backend, "queue": "team-a", "nodes": 2}
    cluster = prepared(compute=compute, startDeadlineSeconds=60, maxRunSeconds=60, backoffLimit=0)
    assert [body["kind"] for body in cluster.bodies if QUEUE_LABEL in body["metadata"]["labels"]] == [backend]
    assert cluster.status.phase == "Queued"
    hold(cluster)
    cluster.reconcile()
    cluster.now += 5000
    decided = cluster.reconcile()
    assert (decided.status.phase, decided.needs_resync, decided.recheck_seconds) == ("Queued", True, None)
    admit(cluster)
    pods = cluster.train()
    assert cluster.status.run.queued_seconds == 5000

    cluster.update_child(cluster.children[-1], suspended=backend != "StatefulSet")
    for pod in pods:
        cluster.delete_pod(pod.uid)
        cluster.end(pod, stopped(7))
    for _ in range(3):
        cluster.reconcile()
    run = cluster.status.run
    assert (cluster.status.phase, run.attempt, run.disruptions, run.failures) == ("Queued", 2, 1, 0)
    admit(cluster)
    cluster.end(cluster.train()[0], SUCCEEDED)
    assert cluster.settle().phase == "Succeeded"
    assert cluster.children == []


def said(reason, message):
    condition = {"type": "QuotaReserved", "status": "False", "reason": reason, "message": message}
    return {"admission": read_admission({"status": {"conditions": [condition]}})}


@pytest.mark.parametrize(
    ("reason", "message", "shown"),
    [
        ("Misconfigured", "LocalQueue team-a doesn't exist", "QueueUnavailable"),
        ("Inadmissible", "LocalQueue team-a doesn't exist", "QueueUnavailable"),
        ("Inadmissible", "ClusterQueue gpus is inactive", "Queued"),
        ("WaitingForQuota", "insufficient unused quota for nvidia.com/gpu in flavor h100, 1 more needed", "Queued"),
    ],
)
def test_kueues_own_reason_is_shown_until_it_admits_the_job(reason, message, shown):
    cluster = prepared(compute={"queue": "team-a"})
    hold(cluster)
    cluster.around = said(reason, message)
    status = cluster.reconcile().status
    assert (status.reason, f"Kueue says: {message}." in status.message) == (shown, True)
    cluster.around = {}
    assert cluster.reconcile().status == status, "a pass that does not ask Kueue takes nothing back"
    admit(cluster)
    assert cluster.reconcile().status.phase == "Starting"


@pytest.mark.parametrize(
    ("backend", "cure"),
    [("PyTorchJob", "kubeflow.org/pytorchjob, which is off by default"), ("JobSet", "jobset.x-k8s.io/jobset.")],
)
def test_a_runner_that_kueue_never_takes_up_is_named(backend, cure):
    cluster = prepared(compute={"queue": "team-a", "backend": backend})
    hold(cluster)
    cluster.around = {"admission": read_admission(None)}
    assert cluster.reconcile().status.phase == "Queued"
    cluster.now += 30
    status = cluster.reconcile().status
    assert (status.reason, cure in status.message) == ("QueueUnavailable", True)


def test_the_deadline_runs_from_admission_and_adds_up_over_attempts_that_never_start():
    cluster = prepared(compute={"queue": "team-a"}, startDeadlineSeconds=60)
    for remaining in (60, 30):
        hold(cluster)
        cluster.reconcile()
        cluster.now += 5000
        admit(cluster)
        assert cluster.reconcile().recheck_seconds == remaining
        cluster.now += 30
        cluster.delete_pod(cluster.current_pods()[0].uid)
        for _ in range(3):
            cluster.reconcile()
    hold(cluster)
    admit(cluster)
    assert cluster.settle().reason == "StartDeadlineExceeded"
    assert cluster.status.ledger.disruptions_without_progress == 0


def test_prepare_joins_the_jobs_queue_only_where_kueue_holds_it_back():
    cluster = ModelCluster(compute={"queue": "team-a"})
    cluster.reconcile()
    assert cluster.reconcile().actions == []
    cluster.update_child(cluster.children[-1], suspended=True)
    naming_the_queue = {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "team-a"}}}
    assert cluster.reconcile(writes=0).actions == [PatchChild(cluster.children[-1], naming_the_queue, is_routine=False)]


def test_a_gated_pod_that_kueues_finalizer_keeps_does_not_hold_up_the_next_attempt():
    cluster = prepared(compute={"queue": "team-a"})
    hold(cluster)
    cluster.reconcile()
    cluster.update(cluster.current_pods()[0], deleted_by=cluster.now)
    for _ in range(2):
        cluster.reconcile()
    assert cluster.status.run.attempt == 2
