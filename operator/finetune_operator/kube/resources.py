"""The kinds that the operator and the command read or write, each with its API version and its plural."""

from finetune_api import API_VERSION, KIND, PLURAL
from finetune_operator.backends import backend_resources

RESOURCES = {
    KIND: (API_VERSION, PLURAL),
    **backend_resources(),
    "NetworkPolicy": ("networking.k8s.io/v1", "networkpolicies"),
    "Deployment": ("apps/v1", "deployments"),
    "InferenceService": ("serving.kserve.io/v1beta1", "inferenceservices"),
    "Lease": ("coordination.k8s.io/v1", "leases"),
    "ConfigMap": ("v1", "configmaps"),
    "Pod": ("v1", "pods"),
    "PersistentVolumeClaim": ("v1", "persistentvolumeclaims"),
    "Event": ("v1", "events"),
    "Node": ("v1", "nodes"),
    "ResourceClaimTemplate": ("resource.k8s.io/v1", "resourceclaimtemplates"),
    "ResourceClaim": ("resource.k8s.io/v1", "resourceclaims"),
    "StorageClass": ("storage.k8s.io/v1", "storageclasses"),
    "Workload": ("kueue.x-k8s.io/v1beta2", "workloads"),
    "Workload.v1beta1": ("kueue.x-k8s.io/v1beta1", "workloads"),
    # For `finetune doctor` alone
    "Namespace": ("v1", "namespaces"),
    "ResourceQuota": ("v1", "resourcequotas"),
    "DeviceClass": ("resource.k8s.io/v1", "deviceclasses"),
    "ResourceSlice": ("resource.k8s.io/v1", "resourceslices"),
    "LocalQueue": ("kueue.x-k8s.io/v1beta2", "localqueues"),
    "LocalQueue.v1beta1": ("kueue.x-k8s.io/v1beta1", "localqueues"),
    "ClusterQueue": ("kueue.x-k8s.io/v1beta2", "clusterqueues"),
    "ClusterQueue.v1beta1": ("kueue.x-k8s.io/v1beta1", "clusterqueues"),
}
