"""Why a workload's pods are not running yet, and what to do about it."""

import re
from dataclasses import dataclass

from finetune_api import labels
from finetune_api.reasons import Reason
from finetune_api.spec import JobSpec
from finetune_api.status import Workload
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
    reason: Reason
    message: str


def obstacle_of(workload: Workload, seen: Observation, now: int) -> Obstacle | None:
    pods = seen.pods_of(workload.name)
    if message := refused_pods(workload, seen):
        return refusal_obstacle(message)
    runner = seen.runner_of(workload.name)
    if runner and runner.unanswered_since and not pods and now - runner.unanswered_since >= _CONTROLLER_SECONDS:
        return _no_backend(f"No controller has taken up the PyTorchJob {runner.name}.")
    return next(filter(None, (_pod_obstacle(pod, seen) for pod in pods if not pod.has_run)), None)


def refused_pods(workload: Workload, seen: Observation) -> str | None:
    runner = seen.runner_of(workload.name)
    if runner and len(seen.pods_of(workload.name)) < workload.size:
        return seen.warning(runner.uid, "FailedCreatePod" if runner.kind == "PyTorchJob" else "FailedCreate")
    return None


def missing_backend() -> Obstacle:
    return _no_backend("compute.backend is PyTorchJob, but this cluster has no such kind.")


def _no_backend(cause: str) -> Obstacle:
    cure = "Install or start Kubeflow's training operator (v1), or set compute.backend to StatefulSet."
    return Obstacle(Reason.BACKEND_UNAVAILABLE, f"{cause} {cure}")


def refusal_obstacle(answer: str) -> Obstacle:
    cause = answer.rpartition(" is forbidden: ")[2].rstrip(". ")  # what precedes it holds a pod's random name
    if "failed calling webhook" in cause:  # its address and its error change from try to try
        name = cause.partition("failed calling webhook ")[2].partition(":")[0]
        return Obstacle(Reason.CREATION_REFUSED, f"The admission webhook {name} does not answer. Start its controller.")
    if "quota" in cause:
        return Obstacle(Reason.QUOTA_EXCEEDED, f"A ResourceQuota is in the way: {cause}. Raise it, or ask for less.")
    if "service account" in cause:
        return Obstacle(Reason.SERVICE_ACCOUNT_MISSING, f"The pods are refused: {cause}. Create the ServiceAccount.")
    cure = "Change podTemplate, or that rule."
    if labels.PYTORCH_INIT_CONTAINER in cause:
        cure = "Give the training operator a --pytorch-init-container-template-file that meets that rule."
    return Obstacle(Reason.CREATION_REFUSED, f"The cluster refuses the job's objects: {cause}. {cure}")


def _pod_obstacle(pod: Pod, seen: Observation) -> Obstacle | None:
    if pod.unschedulable is not None:
        return _scheduling_obstacle(pod, seen.job.spec)
    for waiting in pod.waiting:
        cause = f"Container {waiting.container} cannot start: {waiting.message.rstrip('. ') or waiting.reason}."
        if waiting.reason in _IMAGE_REASONS:
            # The kubelet's two reasons take turns, and one puts its own words before the other's.
            cause = re.sub(r'Back-off pulling image "[^"]*": (ErrImagePull: )?', "", cause)
            cure = "Correct the image, or add imagePullSecrets to podTemplate."
            return Obstacle(Reason.IMAGE_PULL_FAILED, f"{cause} {cure}")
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


def _scheduling_obstacle(pod: Pod, spec: JobSpec) -> Obstacle:
    verdict = re.split(r" preemption: | no new claims to deallocate", pod.unschedulable or "")[0].rstrip("., ")
    if "PersistentVolumeClaim" in verdict or "persistentvolumeclaim" in verdict:
        return Obstacle(Reason.CLAIM_UNBOUND, f"A claim has no volume: {verdict}. Check its storage class.")
    resource = spec.compute.device_resource
    if resource and f"Insufficient {resource}" in verdict:
        return Obstacle(
            Reason.UNSCHEDULABLE,
            f"No node has {spec.compute.devices_per_node} free {resource}: {verdict}. Wait for devices, add a node, "
            "or lower compute.devicesPerNode or compute.nodes.",
        )
    return Obstacle(
        Reason.UNSCHEDULABLE,
        f"No node fits a pod: {verdict}. Add a node, or change compute.cpu, memory, scratch or podTemplate.",
    )
