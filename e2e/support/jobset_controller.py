"""A stand-in for the controller of JobSet 0.11, which makes a JobSet's Jobs and its Service as that one does.

It follows that one's source for a set with no policies. Kubernetes' own Job controller then makes the pods.
"""

import copy
import time

from e2e.support.controllers import PollingController, install_open_crd, owned_by
from e2e.support.kubectl import kubectl
from finetune_api.times import timestamp

_PREFIX = "jobset.sigs.k8s.io"


def is_really_installed():
    """Whether the cluster has the real controller, which the tests then use instead."""
    hook = "mutatingwebhookconfiguration/jobset-mutating-webhook-configuration"
    return kubectl("get", hook, check=False).returncode == 0


def install_crd():
    install_open_crd("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", subresources={"status": {}})


class JobSetController(PollingController):
    kind = "JobSet"

    async def reconcile(self, jobset):
        namespace, name = jobset["metadata"]["namespace"], jobset["metadata"]["name"]
        if jobset.get("status", {}).get("terminalState"):
            return
        is_suspended = jobset["spec"].get("suspend", False)
        if not await self.kube.get("Service", namespace, name):
            await self.kube.create(_service(jobset))
        (replicated,) = jobset["spec"]["replicatedJobs"]
        wanted = _job(jobset, replicated, is_suspended)
        job = await self.kube.get("Job", namespace, wanted["metadata"]["name"])
        if job is None:
            await self.kube.create(wanted)
            return
        ended = {each["type"] for each in job["status"].get("conditions", []) if each["status"] == "True"}
        state = "Failed" if "Failed" in ended else "Completed" if "Complete" in ended else None
        if not state and job["spec"]["suspend"] != is_suspended:
            await self.kube.patch("Job", namespace, job["metadata"]["name"], {"spec": {"suspend": is_suspended}})
        if state or "status" not in jobset:  # a set that runs has no condition
            status = {"replicatedJobsStatus": [{"name": replicated["name"]}]}
            if state:
                condition = {"type": state, "status": "True", "lastTransitionTime": timestamp(time.time())}
                status |= {"terminalState": state, "conditions": [condition]}
            await self.kube.patch("JobSet", namespace, f"{name}/status", {"status": status})


def _service(jobset):
    name = jobset["metadata"]["name"]
    spec = {"clusterIP": "None", "selector": {f"{_PREFIX}/jobset-name": name}}
    spec["publishNotReadyAddresses"] = jobset["spec"]["network"].get("publishNotReadyAddresses", True)
    return {"apiVersion": "v1", "kind": "Service", "metadata": owned_by(jobset, name), "spec": spec}


def _job(jobset, replicated, is_suspended):
    name, job = jobset["metadata"]["name"], copy.deepcopy(replicated["template"])
    ours = {"jobset-name": name, "replicatedjob-name": replicated["name"], "job-index": "0"}
    for metadata in (job.setdefault("metadata", {}), job["spec"]["template"]["metadata"]):
        metadata["labels"] = metadata.get("labels", {}) | {f"{_PREFIX}/{key}": each for key, each in ours.items()}
    job["metadata"] |= owned_by(jobset, f"{name}-{replicated['name']}-0")
    job["spec"]["suspend"], job["spec"]["template"]["spec"]["subdomain"] = is_suspended, name
    return {"apiVersion": "batch/v1", "kind": "Job"} | job
