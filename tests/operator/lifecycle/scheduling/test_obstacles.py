"""Obstacles, from the texts that Kubernetes 1.34 gives."""

from dataclasses import replace

import pytest

from finetune_operator.lifecycle.observation import Claim, Refusal, WarningEvent
from finetune_operator.lifecycle.pods import Waiting, read_pod
from tests.operator.model_cluster import ModelCluster


@pytest.fixture
def waiting():
    cluster = ModelCluster()
    cluster.reconcile()
    return cluster


@pytest.mark.parametrize(
    ("cause", "reason"),
    [
        ("exceeded quota: gpus, requested: pods=1, used: pods=0, limited: pods=0", "QuotaExceeded"),
        ('error looking up service account ns/sa: serviceaccount "sa" not found', "ServiceAccountMissing"),
        ('violates PodSecurity "restricted:latest": host namespaces (hostNetwork=true)', "CreationRefused"),
    ],
)
def test_refused_pods_are_named_without_their_random_name_and_the_controller_is_nudged(waiting, cause, reason):
    message = f'Error creating: pods "job-prepare1-x7k2p" is forbidden: {cause}'
    waiting.warnings = [WarningEvent(waiting.children[-1].uid, "FailedCreate", message)]
    nudge = {"metadata": {"annotations": {"finetune.dev/nudged-at": str(waiting.now)}}}
    assert [action.patch for action in waiting.reconcile().actions] == [nudge]
    assert (waiting.status.phase, waiting.status.reason) == ("Pending", reason)
    assert cause in waiting.status.message
    assert "x7k2p" not in waiting.status.message
    assert waiting.reconcile().actions == []


@pytest.mark.parametrize(
    ("pod", "reason"),
    [
        (
            {"unschedulable": "0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims."},
            "ClaimUnbound",
        ),
        ({"unschedulable": "0/2 nodes are available: 2 Insufficient memory."}, "Unschedulable"),
        ({"waiting": (Waiting("proxy", "ErrImagePull", "not found"),)}, "ImagePullFailed"),
        ({"waiting": (Waiting("trainer", "CreateContainerConfigError", 'secret "hf" not found'),)}, "SecretMissing"),
        ({"waiting": (Waiting("setup", "CrashLoopBackOff", "back-off 10s"),)}, "ContainerNotStarting"),
        ({"waiting": (Waiting("trainer", "ContainerCreating", ""),)}, "Preparing"),
    ],
)
def test_a_pods_own_status_names_its_obstacle(waiting, pod, reason):
    waiting.make_pods()
    waiting.update(waiting.current_pods()[0], **pod)
    assert waiting.reconcile().status.reason == reason


def test_a_failed_mount_counts_only_until_the_volumes_are_mounted(waiting):
    waiting.make_pods()
    (pod,) = waiting.current_pods()
    message = 'MountVolume.SetUp failed for volume "v" : secret "certs" not found'
    waiting.warnings = [WarningEvent(pod.uid, "FailedMount", message)]
    assert waiting.reconcile().status.reason == "SecretMissing"
    waiting.update(pod, has_sandbox=True)
    assert waiting.reconcile().status.reason == "Preparing"


def test_an_admin_can_correct_an_image_that_never_pulled(waiting):
    waiting.make_pods()
    waiting.update(waiting.current_pods()[0], waiting=(Waiting("trainer", "ImagePullBackOff", "not found"),))
    waiting.settings = waiting.settings.model_copy(update={"image_registry": "right"})
    assert waiting.settle().ledger.workload.image.startswith("right/")


@pytest.mark.parametrize(
    ("code", "text", "phase"),
    [(403, "no", "Pending"), (400, "webhook denied the request", "Pending"), (422, "no", "Failed")],
)
def test_a_refused_child_waits_if_a_rule_may_change_and_fails_if_it_is_invalid(code, text, phase):
    cluster = ModelCluster()
    cluster.reconcile(writes=1)
    refusal = Refusal(cluster.status.ledger.workload.name, code, text)
    assert cluster.reconcile(replace(cluster.observe(), refusal=refusal)).status.phase == phase


@pytest.mark.parametrize(
    ("claim", "placed"), [(Claim(True, True), False), (Claim(False, True), True), (Claim(True, False), True)]
)
def test_prepare_goes_to_the_devices_nodes_only_if_its_claim_would_tie_it_down(claim, placed):
    cluster = ModelCluster(podTemplate={"spec": {"nodeSelector": {"pool": "gpu"}}})
    cluster.claims["models"] = claim
    cluster.reconcile()
    (template,) = cluster.templates.values()
    assert ("nodeSelector" in template["spec"]) == placed
    assert any(each["key"] == "nvidia.com/gpu" for each in template["spec"]["tolerations"]) == placed
    assert "nvidia.com/gpu" not in template["spec"]["containers"][0]["resources"]["limits"]


def test_a_deepspeed_file_that_disagrees_fails_before_any_pod():
    cluster = ModelCluster(training={"globalBatchSize": 4}, deepspeed={"configMapRef": {"name": "ds", "key": "a.json"}})
    assert cluster.settle().reason == "ConfigMapMissing"
    cluster.config_maps["ds"] = {"a.json": '{"train_batch_size": 32}'}
    assert cluster.settle().reason == "InvalidSpec"
    assert "train_batch_size is 32, but training.globalBatchSize is 4" in cluster.status.message
    assert cluster.created == []


@pytest.mark.parametrize("message", ["", "{", '{"kind": "Succeeded", "result": {"steps": 1, "trainLoss": NaN}}', "[1]"])
def test_a_malformed_termination_message_is_no_outcome(message):
    terminated = {"exitCode": 0, "message": message}
    body = {
        "metadata": {"name": "p", "uid": "u", "labels": {"finetune.dev/workload": "w"}},
        "spec": {},
        "status": {"containerStatuses": [{"name": "trainer", "state": {"terminated": terminated}}]},
    }
    assert (read_pod(body).exit.code, read_pod(body).outcome) == (0, None)


def test_a_claim_that_many_nodes_can_only_read_is_no_shared_output():
    cluster = ModelCluster(compute={"nodes": 2})
    cluster.claims["models"] = Claim(bound=True, shared=False, shared_for_reading=True)
    assert cluster.settle().reason == "ClaimNotShared"
