"""How pods come by their devices, disks and network."""

from dataclasses import replace

import pytest

from finetune_operator.lifecycle.observation import Claim, Refusal, read_claim, read_device_classes
from finetune_operator.planning.nodes import HOST_LABEL, ZONE_LABEL, Node
from tests.operator.model_cluster import ModelCluster

GPU = "nvidia.com/gpu"
OWN_CLAIM = {
    "spec": {
        "resourceClaims": [{"name": "mine", "resourceClaimTemplateName": "template"}],
        "containers": [{"name": "trainer", "resources": {"claims": [{"name": "mine"}]}}],
    }
}


def resources(cluster):
    return cluster.pod_spec()["containers"][0]["resources"]


def with_a_new_zonal_claim(*nodes, **spec):
    cluster = ModelCluster(**spec)
    body = {"spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": "ssd"}, "status": {"phase": "Pending"}}
    cluster.claims["models"] = read_claim(body, {"ssd": {"volumeBindingMode": "WaitForFirstConsumer"}})
    cluster.nodes = list(nodes)
    cluster.reconcile()
    return cluster


def node(name, zone, devices):
    return Node(name, {HOST_LABEL: name} | ({ZONE_LABEL: zone} if zone else {}), {GPU: str(devices)})


def required(cluster):
    affinity = cluster.pod_spec()["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return [{each["key"]: each["values"] for each in one["matchExpressions"]} for one in affinity["nodeSelectorTerms"]]


def test_prepare_binds_a_new_claim_in_a_zone_that_has_the_devices():
    cluster = with_a_new_zonal_claim(node("cpu", "a", 0), node("gpu", "b", 8))
    assert required(cluster) == [{ZONE_LABEL: ["b"]}]
    assert GPU not in resources(cluster)["limits"]
    assert required(with_a_new_zonal_claim(node("cpu", None, 0), node("gpu", None, 8))) == [{HOST_LABEL: ["gpu"]}]


def test_the_zone_narrows_each_term_of_the_users_affinity():
    terms = [{"matchExpressions": [{"key": HOST_LABEL, "operator": "In", "values": [name]}]} for name in "xy"]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    cluster = with_a_new_zonal_claim(node("x", "b", 8), node("z", "c", 8), podTemplate={"spec": {"affinity": affinity}})
    assert required(cluster) == [{HOST_LABEL: [name], ZONE_LABEL: ["b"]} for name in "xy"]


def test_with_a_pool_at_zero_prepare_asks_for_the_devices_in_the_jobs_queue():
    cluster = with_a_new_zonal_claim(node("cpu", "a", 0), compute={"devicesPerNode": 8, "queue": "h100"})
    assert resources(cluster)["limits"][GPU] == "8"
    assert cluster.bodies[-1]["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "h100"
    assert "in their zone" in cluster.settle().message
    cluster.now += 100
    cluster.edit(suspend=True)
    assert cluster.settle().run.device_seconds == 800


def test_a_bound_claim_leaves_prepare_without_devices():
    cluster = ModelCluster()
    cluster.claims["models"] = Claim(bound=True, shared=False)
    cluster.reconcile()
    assert GPU not in resources(cluster)["limits"]
    assert "affinity" not in cluster.pod_spec()


def test_a_device_class_is_claimed_in_place_of_the_resource_and_beside_the_users_claims():
    cluster = ModelCluster(compute={"deviceClass": "gpu.nvidia.com", "devicesPerNode": 4}, podTemplate=OWN_CLAIM)
    (template,) = [body for body in cluster.prepare().bodies if body["kind"] == "ResourceClaimTemplate"]
    (request,) = template["spec"]["spec"]["devices"]["requests"]
    assert (read_device_classes(template), request["exactly"]["count"]) == (["gpu.nvidia.com"], 4)
    claims = {each["name"]: each["resourceClaimTemplateName"] for each in cluster.pod_spec()["resourceClaims"]}
    assert claims == {"mine": "template", "finetune-devices": template["metadata"]["name"]}
    assert [each["name"] for each in resources(cluster)["claims"]] == list(claims)
    assert GPU not in resources(cluster)["limits"]


def test_a_cluster_with_no_dynamic_resource_allocation_is_named():
    cluster = ModelCluster(compute={"deviceClass": "gpu.nvidia.com"}).prepare()
    cluster.delete_child(next(each for each in cluster.children if each.kind == "ResourceClaimTemplate"))
    refusal = Refusal(cluster.status.ledger.workload.name, 404, "not found", "ResourceClaimTemplate")
    assert "from 1.34" in cluster.reconcile(replace(cluster.observe(), refusal=refusal)).status.message


@pytest.mark.parametrize(
    ("device_class", "compute", "is_requested"),
    [
        ("gpu.nvidia.com", {}, False),
        ("gpu.nvidia.com", {"resourceName": GPU}, True),
        ("compute-domain-default-channel.nvidia.com", {}, True),
        ("mrdma.google.com", {}, True),
    ],
)
def test_a_template_that_claims_its_own_accelerators_gets_no_more(device_class, compute, is_requested):
    cluster = ModelCluster(podTemplate=OWN_CLAIM, compute=compute)
    cluster.around = {"device_classes": {("ResourceClaimTemplate", "template"): [device_class]}}
    assert (GPU in resources(cluster.prepare())["limits"]) == is_requested


def test_a_missing_claim_template_is_named():
    status = ModelCluster(podTemplate=OWN_CLAIM).prepare().status
    assert (status.reason, "ResourceClaimTemplate template" in status.message) == ("ClaimMissing", True)


@pytest.mark.parametrize(("scratch", "disk"), [(None, set()), ("9Gi", {"ephemeral-storage"})])
def test_a_pod_asks_for_disk_only_if_told_to(scratch, disk):
    cluster = ModelCluster(compute={"scratch": scratch}).prepare()
    assert resources(cluster)["requests"].keys() == {"cpu", "memory", GPU} | disk


def test_a_pod_asks_for_disk_once_a_node_has_run_short_of_it():
    cluster = ModelCluster()
    pod = cluster.train()[0]
    cluster.update(pod, running=False, disruption="The node was low on resource: ephemeral-storage. Threshold: 9Gi")
    cluster.train()
    assert "ephemeral-storage" in resources(cluster)["requests"]


@pytest.mark.parametrize(("own", "policy"), [(None, "ClusterFirstWithHostNet"), ("Default", "Default")])
def test_pods_on_the_hosts_network_use_the_clusters_dns_and_only_attempts_take_a_port(own, policy):
    cluster = ModelCluster(podTemplate={"spec": {"hostNetwork": True, "dnsPolicy": own}}).prepare()
    prepare, attempt = (template["spec"] for template in cluster.templates.values())
    assert prepare["dnsPolicy"] == attempt["dnsPolicy"] == policy
    assert prepare["containers"][0]["command"][-2:] == ["--port", "0"]
    assert "--port" not in attempt["containers"][0]["command"]
