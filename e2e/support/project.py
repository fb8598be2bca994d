"""A namespace with a claim, and the jobs in it."""

import json
import os
import shutil
import uuid
from pathlib import Path

from e2e.support.kubectl import create_namespace, eventually, get, kubectl, nodes, on_node, plain_pod
from finetune_api.protocol.job_file import CLAIMS_DIR
from tests.support.environment import ROOT
from tests.support.invariants import check_status
from tests.support.specs import env, manifest

TINY = {
    "model": {"uri": "pvc://disk/model"},
    "dataset": {"uri": "pvc://disk/train.jsonl"},
    "training": {"globalBatchSize": 4, "maxSteps": 4, "learningRate": 0.01},
    "output": {"uri": "pvc://disk/runs"},
    "compute": {"accelerator": "cpu", "cpu": "50m"},
    "reporting": {"everySteps": 1},
    "cpuPodTemplate": {"spec": {"containers": [{"name": "trainer", "resources": {"requests": {"cpu": "50m"}}}]}},
}
FAULTY_MODEL = {"uri": "pvc://disk/faulty", "trustRemoteCode": True}
CHILD_KINDS = "pods,statefulsets,jobs,services,configmaps,networkpolicies"


class Project:
    def __init__(self, inputs, pod_security="restricted"):
        self.namespace = f"test-{uuid.uuid4().hex[:6]}"
        create_namespace(self.namespace, pod_security)
        self.disk = self.add_claim("disk")
        shutil.copytree(inputs, self.disk, dirs_exist_ok=True)
        self.disk.chmod(0o777)

    def kubectl(self, *arguments, **options):
        return kubectl("-n", self.namespace, *arguments, **options)

    def get(self, *arguments):
        return get("-n", self.namespace, *arguments)

    def apply(self, body):
        self.kubectl("apply", "-f", "-", body=body)

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        kubectl("create", "--raw", f"/api/v1/namespaces/{self.namespace}/pods/{pod}/eviction", "-f", "-", body=eviction)

    def add_claim(self, name, mode="ReadWriteMany"):
        volume = f"{self.namespace}-{name}"
        folder = Path(os.environ["CLUSTER_VOLUMES"], volume)
        folder.mkdir()
        folder.chmod(0o777)
        common = {"accessModes": [mode], "storageClassName": ""}
        stored = common | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": str(folder)}}
        claim = common | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": volume}
        self.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}, "spec": stored})
        self.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": claim})
        eventually(lambda: self.get("pvc", name)["status"]["phase"] == "Bound")
        return folder

    def start(self, name, labels=None, **changes):
        job = Job(self, manifest(name, TINY, **changes))
        job.manifest["metadata"] |= {"labels": labels} if labels else {}
        self.apply(job.manifest)
        return job

    def start_faulty(self, name, *, slow=None, variables=None, **changes):
        """A job on the model that misbehaves on cue."""
        cues = self.disk / "cues" / name
        cues.mkdir(parents=True)
        cues.chmod(0o777)
        if slow:
            (cues / "slow").write_text(str(slow))
        variables = env(CUES=f"{CLAIMS_DIR}/disk/cues/{name}", **(variables or {}))
        # The cues count passes, so each row is one unless the scenario says otherwise.
        changes["compute"] = {"microBatchSize": 1} | changes.get("compute", {})
        return self.start(name, model=FAULTY_MODEL, env=variables, **changes)

    def start_hub(self):
        """Serves the claim's folder `hub`. Returns its address."""
        shutil.copy(ROOT / "tests/support/hub_stand_in.py", self.disk)
        command = ["python", "/disk/hub_stand_in.py", "/disk/hub", "0.0.0.0", "8080"]
        self.apply(plain_pod("hub", command, claim="disk", nodeSelector=on_node(nodes()[0])))
        self.kubectl("wait", "--for=condition=Ready", "pod/hub", "--timeout=120s")
        return f"http://{self.get('pod', 'hub')['status']['podIP']}:8080"

    def remove(self):
        self.kubectl("delete", "ftj,pods", "--all", "--wait=false")
        kubectl("delete", "namespace", self.namespace, "--wait=false")


class Job:
    def __init__(self, project, body):
        self.project = project
        self.manifest = body
        self.name = body["metadata"]["name"]
        self.cues = project.disk / "cues" / self.name

    def stored(self):
        return self.project.get("ftj", self.name)

    def status(self):
        status = self.stored()["status"]
        if "phase" in status:
            check_status(status)
        return status

    def wait(self, condition, seconds=600):
        """For a status of the current spec that meets the condition. It gives up once none can come."""

        def met():
            body = self.stored()
            status = body["status"]
            if status["observedGeneration"] != body["metadata"]["generation"]:
                return None
            check_status(status)
            if condition(status):
                return status
            assert "completionTime" not in status, self.describe()
            return None

        return eventually(met, seconds, self.describe)

    def reaches(self, phase=None, reason=None, seconds=600):
        return self.wait(lambda now: phase in (None, now["phase"]) and reason in (None, now["reason"]), seconds)

    def passes_step(self, step):
        return self.wait(lambda now: now["phase"] == "Running" and now.get("progress", {}).get("step", -1) >= step)

    def edit(self, **changes):
        self.project.kubectl("patch", "ftj", self.name, "--type=merge", "-p", json.dumps({"spec": changes}))

    def hurry(self):
        (self.cues / "slow").unlink(missing_ok=True)

    def children(self, kinds=CHILD_KINDS):
        return self.project.get(kinds, "-l", f"finetune.dev/job={self.name}")["items"]

    def pods(self, role="train"):
        pods = [pod for pod in self.children("pods") if pod["metadata"]["labels"]["finetune.dev/role"] == role]
        return sorted(pods, key=lambda pod: pod["metadata"]["name"])

    def events(self):
        selector = f"involvedObject.uid={self.stored()['metadata']['uid']}"
        events = self.project.get("events", "--field-selector", selector)["items"]
        return sorted(events, key=lambda event: event["metadata"]["name"])

    def folder(self):
        return self.project.disk / self.status()["run"]["uri"].removeprefix("pvc://disk/")

    def describe(self):
        status = self.stored()["status"]
        shown = {key: status.get(key) for key in ("phase", "reason", "message", "run", "lastFailure", "display")}
        events = "\n".join(f"{event['lastTimestamp']} {event['reason']}: {event['message']}" for event in self.events())
        return f"{self.name}: {json.dumps(shown, indent=1)}\n{events}"
