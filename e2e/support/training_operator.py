"""A stand-in for Kubeflow's training operator 1.9, which makes a PyTorchJob's pods and Services as that one does.

It follows that one's source for restartPolicy Never and cleanPodPolicy None. Its init container waits for the master's
name in the trainer image, since the cluster has no other.
"""

import copy
import time

from e2e.support.controllers import PollingController, owned_by
from e2e.support.kubectl import RESTRICTED_CONTAINER, TRAINER_IMAGE, eventually, kubectl
from finetune_api.times import timestamp
from finetune_operator.kube.client import ApiError
from tests.support.environment import public_data

_PREFIX = "training.kubeflow.org"
_WAIT = "for i in $(seq 100); do getent hosts $0 && exit; sleep 2; done; exit 1"


def install_crd():
    kubectl("apply", "--server-side", "-f", public_data("kubeflow.org_pytorchjobs.yaml"))
    eventually(lambda: kubectl("get", "pytorchjobs.kubeflow.org", check=False).returncode == 0)


class TrainingOperator(PollingController):
    kind = "PyTorchJob"

    def __init__(self):
        super().__init__()
        # As with --pytorch-init-container-template-file. The stock template has no security context.
        self.init_security = RESTRICTED_CONTAINER | {"runAsNonRoot": True}
        self._told = set()

    async def reconcile(self, job):
        namespace, name = job["metadata"]["namespace"], job["metadata"]["name"]
        state = (job.get("status", {}).get("conditions") or [{}])[-1].get("type")
        if state in ("Succeeded", "Failed"):
            return
        selector = f"{_PREFIX}/job-name={name}"
        pods, services = [
            {each["metadata"]["name"]: each for each in await self.kube.find(kind, namespace, labelSelector=selector)}
            for kind in ("Pod", "Service")
        ]
        if job["spec"].get("runPolicy", {}).get("suspend"):
            for kind, objects in (("Pod", pods), ("Service", services)):
                for each in objects:
                    await self.kube.delete(kind, namespace, each, {})
            await self._set_state(job, state, "Suspended")
            return

        for kind, replicas in job["spec"]["pytorchReplicaSpecs"].items():
            for index in range(replicas["replicas"]):
                pod, service = self._replica(job, kind.lower(), index, replicas)
                if pod["metadata"]["name"] not in pods and not await self._create_pod(job, pod):
                    return
                if pod["metadata"]["name"] not in services:
                    await self.kube.create(service)
        phases = {each: pod["status"]["phase"] for each, pod in pods.items()}
        of_the_master = phases.get(f"{name}-master-0", "Pending").replace("Pending", "Created")
        await self._set_state(job, state, "Failed" if "Failed" in phases.values() else of_the_master)

    def _replica(self, job, kind, index, replicas):
        name, template = job["metadata"]["name"], copy.deepcopy(replicas["template"])
        ours = {"operator-name": "pytorchjob-controller", "job-name": name, "replica-type": kind}
        labels = {f"{_PREFIX}/{key}": value for key, value in (ours | {"replica-index": str(index)}).items()}
        metadata = owned_by(job, f"{name}-{kind}-{index}")

        spec, master, rank = template["spec"], f"{name}-master-0", index + (kind == "worker")
        (trainer,) = (each for each in spec["containers"] if each["name"] == "pytorch")
        (port,) = (each["containerPort"] for each in trainer["ports"] if each.get("name") == "pytorchjob-port")
        pods, processes = (
            sum(each["replicas"] for each in job["spec"]["pytorchReplicaSpecs"].values()),
            job["spec"]["nprocPerNode"],
        )
        variables = {"MASTER_ADDR": master, "MASTER_PORT": port, "PET_MASTER_ADDR": master, "PET_MASTER_PORT": port}
        variables |= {"RANK": rank, "WORLD_SIZE": pods * int(processes), "PYTHONUNBUFFERED": 1}
        variables |= {"PET_NODE_RANK": rank, "PET_NNODES": pods, "PET_NPROC_PER_NODE": processes}
        for container in spec["containers"]:
            container.setdefault("env", []).extend({"name": key, "value": str(each)} for key, each in variables.items())
        if kind == "worker":
            waiter = {"name": "init-pytorch", "image": TRAINER_IMAGE, "command": ["sh", "-c", _WAIT, master]}
            spec.setdefault("initContainers", []).append(waiter | {"securityContext": self.init_security})
        spec["restartPolicy"] = replicas["restartPolicy"]

        pod_metadata = template["metadata"] | metadata | {"labels": template["metadata"]["labels"] | labels}
        headless = {"clusterIP": "None", "selector": labels, "ports": [{"name": "pytorchjob-port", "port": port}]}
        return (
            {"apiVersion": "v1", "kind": "Pod", "metadata": pod_metadata, "spec": spec},
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata | {"labels": labels}, "spec": headless},
        )

    async def _create_pod(self, job, pod):
        try:
            await self.kube.create(pod)
        except ApiError as error:
            if error.message not in self._told:
                self._told.add(error.message)
                about = {key: job["metadata"][key] for key in ("namespace", "name", "uid")} | {"kind": "PyTorchJob"}
                event = {"apiVersion": "v1", "kind": "Event", "type": "Warning", "reason": "FailedCreatePod"}
                event |= {"metadata": {"generateName": "refused-", "namespace": about["namespace"]}}
                await self.kube.create(event | {"involvedObject": about, "message": f"Error creating: {error.message}"})
            return False
        return True

    async def _set_state(self, job, old, new):
        if new != old:
            condition = {"type": new, "status": "True", "lastTransitionTime": timestamp(time.time())}
            status = {"status": {"conditions": [condition], "replicaStatuses": {}}}
            await self.kube.patch(
                "PyTorchJob", job["metadata"]["namespace"], f"{job['metadata']['name']}/status", status
            )
