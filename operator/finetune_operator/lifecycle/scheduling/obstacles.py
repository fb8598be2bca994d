"""Why a workload's pods are not running yet, and what to do about it."""

import re
from dataclasses import dataclass

from finetune_api.catalog.traits import DEFAULT_BACKEND, ROLES, Role
from finetune_api.reasons import Reason
from finetune_api.spec import JobSpec
from finetune_api.status.job import Workload
from finetune_operator.backends import Backend, backend_of, runners
from finetune_operator.lifecycle.observation import Observation
from finetune_operator.lifecycle.pods import Pod

_CONTROLLER_SECONDS = 10
_IMAGE_REASONS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
_START_REASONS = (
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "CrashLoopBackOff",
    "Error",
)


@dataclass(frozen=True)
class Obstacle:
    """Why pods cannot run yet. The job stays Pending, and goes on by itself once that is mended."""

    reason: Reason
    cause: str
    cure: str = ""  # unless the cause ends with it

    @property
    def message(self) -> str:
        return f"{self.cause} {self.cure}".rstrip()


def obstacle_of(workload: Workload, seen: Observation, now: int) -> Obstacle | None:
    pods = seen.pods_of(workload.name)
    if message := refused_pods(workload, seen):
        return refusal_obstacle(message, workload.role)
    runner = seen.runner_of(workload.name)
    if runner and runner.unanswered_since and not pods and now - runner.unanswered_since >= _CONTROLLER_SECONDS:
        return _no_backend(backend_of(workload), f"No controller has taken up the {runner.kind} {runner.name}.")
    return next(filter(None, (_pod_obstacle(pod, workload.role, seen) for pod in pods if not pod.has_run)), None)


def refused_pods(workload: Workload, seen: Observation) -> str | None:
    runner = seen.runner_of(workload.name)
    if runner and len(seen.pods_of(workload.name)) < workload.size:
        return seen.warning(runner.uid, backend_of(workload).refusal_event)
    return None


def missing_kind(kind: str) -> Obstacle | None:
    if kind == "ResourceClaimTemplate":
        return Obstacle(
            Reason.BACKEND_UNAVAILABLE,
            "compute.deviceClass needs resource.k8s.io/v1, which Kubernetes serves from 1.34.",
            "Upgrade the cluster, or remove deviceClass.",
        )
    if (backend := runners().get(kind)) and backend.controller:
        return _no_backend(backend, f"compute.backend is {kind}, but this cluster has no such kind.")
    return None


def _no_backend(backend: Backend, cause: str) -> Obstacle:
    cure = f"Install or start {backend.controller}, or set compute.backend to {DEFAULT_BACKEND}."
    return Obstacle(Reason.BACKEND_UNAVAILABLE, cause, cure)


def refusal_obstacle(answer: str, role: Role) -> Obstacle:
    cause = answer.rpartition(" is forbidden: ")[2].rstrip(". ")  # what precedes it holds a pod's random name
    if "failed calling webhook" in cause:  # its address and its error change from try to try
        name = cause.partition("failed calling webhook ")[2].partition(":")[0]
        return Obstacle(
            Reason.CREATION_REFUSED, f"The admission webhook {name} does not answer.", "Start its controller."
        )
    if "quota" in cause and "must specify" in cause:
        return Obstacle(
            Reason.QUOTA_EXCEEDED,
            f"A ResourceQuota wants an amount that the pod does not state: {cause}.",
            "Set it in the resources of the container trainer, in both podTemplate and cpuPodTemplate, or give the "
            "namespace a LimitRange with a default.",
        )
    if "quota" in cause:
        return Obstacle(Reason.QUOTA_EXCEEDED, f"A ResourceQuota is in the way: {cause}.", "Raise it, or ask for less.")
    if "service account" in cause:
        return Obstacle(Reason.SERVICE_ACCOUNT_MISSING, f"The pods are refused: {cause}.", "Create the ServiceAccount.")
    cure, on_devices = "Change podTemplate, or that rule.", ROLES[role].on_devices
    if re.search(r"usage per (Container|Pod)|limit to request ratio|must be less than or equal to \S+ limit", cause):
        fields = "compute.cpu, memory or scratch" if on_devices else "the trainer's resources in cpuPodTemplate"
        cure = f"Set {fields} within the namespace's LimitRange, or change that."
    elif not on_devices:
        cure = "Change cpuPodTemplate, the podTemplate that it builds on, or that rule."
    for backend in runners().values():
        if backend.waiting_container and backend.waiting_container in cause:
            cure = backend.waiting_container_cure
    return Obstacle(Reason.CREATION_REFUSED, f"The cluster refuses the job's objects: {cause}.", cure)


def _pod_obstacle(pod: Pod, role: Role, seen: Observation) -> Obstacle | None:
    if pod.unschedulable is not None:
        return _scheduling_obstacle(pod, role, seen.job.spec)
    for waiting in pod.waiting:
        cause = f"Container {waiting.container} cannot start: {waiting.message.rstrip('. ') or waiting.reason}."
        if waiting.reason in _IMAGE_REASONS:
            # The kubelet's two reasons take turns, and one puts its own words before the other's.
            cause = re.sub(r'Back-off pulling image "[^"]*": (ErrImagePull: )?', "", cause)
            cure = "Correct the image, or add imagePullSecrets to podTemplate."
            return Obstacle(Reason.IMAGE_PULL_FAILED, cause, cure)
        if waiting.reason in _START_REASONS:
            return _missing_object(cause) or Obstacle(Reason.CONTAINER_NOT_STARTING, f"{cause} Check podTemplate.")
    if not pod.has_sandbox:
        for reason in ("FailedMount", "FailedAttachVolume"):
            # A ConfigMap that was created a moment ago may not have reached the kubelet yet.
            if (message := seen.warning(pod.uid, reason)) and "failed to sync" not in message:
                cause = f"A volume cannot be mounted: {message.rstrip('. ')}."
                return _missing_object(cause) or Obstacle(Reason.MOUNT_FAILED, f"{cause} Check the volume.")
    return None


def _missing_object(cause: str) -> Obstacle | None:
    if re.search(r'secret "[^"]*" not found|find key .* in Secret|non-existent secret key', cause):
        return Obstacle(Reason.SECRET_MISSING, f"{cause} Create the Secret with that key.")
    if re.search(r'configmap "[^"]*" not found|find key .* in ConfigMap|non-existent config key', cause):
        return Obstacle(Reason.CONFIG_MAP_MISSING, f"{cause} Create the ConfigMap with that key.")
    return None


def _scheduling_obstacle(pod: Pod, role: Role, spec: JobSpec) -> Obstacle:
    finding = re.split(r" preemption: | no new claims to deallocate", pod.unschedulable or "")[0].rstrip("., ")
    if "PersistentVolumeClaim" in finding or "persistentvolumeclaim" in finding:
        return Obstacle(Reason.CLAIM_UNBOUND, f"A claim has no volume: {finding}. Check its storage class.")
    if re.search("volume node affinity|PersistentVolume's node affinity|no available volume zone", finding):
        return Obstacle(
            Reason.UNSCHEDULABLE,
            f"A claim's disk is in a zone, or on a node, where nothing fits the pod: {finding}. Add a node there, or "
            "use a new claim, a ReadWriteMany claim or a bucket.",
        )
    if spec.compute.device_class and re.search("cannot allocate all claims|device class", finding):
        return Obstacle(
            Reason.UNSCHEDULABLE,
            f"No node has {spec.compute.devices_per_node} free devices of the class {spec.compute.device_class}: "
            f"{finding}. Wait for devices, check compute.deviceClass, or lower compute.devicesPerNode or nodes.",
        )
    resource = spec.compute.device_resource
    if resource and f"Insufficient {resource}" in finding:
        return Obstacle(
            Reason.UNSCHEDULABLE,
            f"No node has {spec.compute.devices_per_node} free {resource}: {finding}. Wait for devices, add a node, "
            "or lower compute.devicesPerNode or compute.nodes.",
        )
    fields = "compute.cpu, memory, scratch or podTemplate" if ROLES[role].on_devices else "cpuPodTemplate"
    return Obstacle(Reason.UNSCHEDULABLE, f"No node fits a pod: {finding}. Add a node, or change {fields}.")
