"""The faults that a job must survive. Each is something that a user, an admin or a machine could do to it."""

import json
import os
import subprocess
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from random import Random

import psutil

from e2e.support.kubectl import (
    OPERATOR_NAMESPACE,
    advertise,
    eventually,
    get,
    install_chart,
    kill_operator,
    kubectl,
    leader,
    nodes,
    on_node,
    operator_pods,
    plain_pod,
)
from e2e.support.project import Job
from tests.support.run_folders import checkpoint_steps

# A job's pods each take one, so that a pod of a higher priority has something to preempt them for.
SLOT = "example.com/slot"


@dataclass
class Scene:
    job: Job
    random: Random
    pod: dict  # the victim, if the fault needs one
    timings: list[tuple[float, float]] = field(default_factory=list)

    @property
    def pod_name(self):
        return self.pod["metadata"]["name"]

    @property
    def host_name(self):
        return self.pod["spec"].get("hostname", self.pod_name)

    @property
    def rank(self):
        return int(self.host_name.rpartition("-")[2]) + ("-worker-" in self.host_name)

    def kubectl(self, *arguments, **options):
        return self.job.project.kubectl(*arguments, **options)


@dataclass(frozen=True)
class Fault:
    strike: Callable[[Scene], None]
    reason: str | None = None  # of the Event that ends the attempt; None if the attempt goes on
    loses_steps: bool = True
    counts_as_failure: bool = False
    needs_native_cluster: bool = False


def evict(scene):
    """Also measures from the pod's exit to the next attempt's pods, and to its first step."""
    job, namespace = scene.job, scene.job.project.namespace
    agent, attempt, pods = (
        _process_of(scene.host_name, "finetune_trainer.agent"),
        job.status()["run"]["attempt"],
        len(job.pods()),
    )
    selector = f"finetune.dev/job={job.name},finetune.dev/attempt={attempt + 1}"
    command = ["kubectl", "-n", namespace, "get", "pods", "--watch", "-l", selector, "-o", "name"]
    exits = []

    def note_the_exit():
        with suppress(psutil.NoSuchProcess):
            while agent and agent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
        exits.append(time.monotonic())

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        deadline = threading.Timer(300, watch.kill)
        deadline.start()
        threading.Thread(target=note_the_exit, daemon=True).start()
        scene.job.project.evict(scene.pod_name)
        created = set()
        while len(created) < pods:
            line = watch.stdout.readline()
            assert line, job.describe()
            created.add(line)
        created_at = time.monotonic()
        deadline.cancel()
        watch.kill()

    position = job.folder() / "state/position.json"
    stopped_at = json.loads(position.read_text())["step"]
    eventually(lambda: json.loads(position.read_text())["step"] > stopped_at, every=0.05)
    if agent:
        scene.timings.append((created_at - exits[0], time.monotonic() - exits[0]))


def drain(scene):
    node = scene.pod["spec"]["nodeName"]
    try:
        kubectl("drain", node, f"--pod-selector=finetune.dev/job={scene.job.name}", "--delete-emptydir-data")
    finally:
        kubectl("uncordon", node)


def preempt(scene):
    priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}}
    kubectl("apply", "-f", "-", body=priority | {"value": 1000})
    name, node = f"urgent-{uuid.uuid4().hex[:6]}", on_node(scene.pod["spec"]["nodeName"])
    every_slot = {"limits": {SLOT: "2"}}
    scene.job.project.apply(
        plain_pod(name, ["true"], priorityClassName="urgent", nodeSelector=node, resources=every_slot)
    )
    scene.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", f"pod/{name}", "--timeout=200s")


def delete_the_runner(scene):
    kind = scene.job.manifest["spec"]["compute"].get("backend") or "StatefulSet"
    scene.kubectl("delete", kind, scene.pod["metadata"]["labels"]["finetune.dev/workload"])


def force_delete(scene):
    scene.kubectl("delete", "pod", scene.pod_name, "--force", "--grace-period=0")


def signal_the_rank(name):
    def strike(scene):
        scene.kubectl("exec", scene.pod_name, "--", "sh", "-c", f"kill -{name} $(cat /var/run/finetune/*/rank-*.pid)")

    return strike


def cue(kind):
    def strike(scene):
        draft = scene.job.cues / "draft"
        draft.write_text(f"{kind}:{scene.rank}:1")
        draft.rename(scene.job.cues / "fault")

    return strike


def suspend(scene):
    scene.job.edit(suspend=True)
    status = scene.job.reaches("Suspended")
    assert scene.job.pods() == []
    assert status["checkpoints"]["latest"]["step"] == status["progress"]["step"]
    scene.job.edit(suspend=False)


def damage_the_newest_checkpoint(scene):
    job = scene.job
    job.edit(suspend=True)
    job.reaches("Suspended")
    step = checkpoint_steps(job.folder())[-1]
    files = (path for path in (job.folder() / f"checkpoints/step-{step}").rglob("*") if path.is_file())
    with max(files, key=lambda path: path.stat().st_size).open("r+b") as file:
        file.seek(2000)
        file.write(scene.random.randbytes(64))
    job.edit(suspend=False)
    job.wait(lambda status: f"passed over: step-{step}" in status["message"])


@contextmanager
def the_second_node_cut_off():
    subprocess.run(["ip", "link", "set", "node2", "down"], check=True)
    try:
        yield
    finally:
        subprocess.run(["ip", "link", "set", "node2", "up"], check=True)
        kubectl("wait", "--for=condition=Ready", "node/node2", "--timeout=200s")
        eventually(lambda: not get("node", "node2")["spec"].get("taints"))


def cut_off_the_second_node(scene):
    attempt = scene.job.status()["run"]["attempt"]
    assert any(pod["spec"]["nodeName"] == "node2" for pod in scene.job.pods())
    with the_second_node_cut_off():
        scene.job.wait(lambda status: status["run"]["attempt"] > attempt and status["phase"] == "Running")
        scene.job.passes_step(scene.job.status()["progress"]["step"] + 2)


def evict_as_the_operator_dies(scene):
    scene.kubectl("delete", "pod", scene.pod_name, "--wait=false")
    time.sleep(scene.random.random() * 1.5)
    kill_operator()


def kill_the_leader():
    """With no chance to give the Lease back. Returns the seconds until the other replica holds it."""
    old = leader()
    (other,) = operator_pods().keys() - {old}
    if process := _process_of(old, "finetune_operator.controller.main"):
        process.kill()
    else:  # on kind
        kubectl("-n", OPERATOR_NAMESPACE, "delete", "pod", old, "--grace-period=0", "--force")
    began = time.monotonic()
    eventually(lambda: leader() == other, 60)
    return time.monotonic() - began


def evict_as_the_leader_dies(scene):
    eventually(lambda: len(operator_pods()) == 2 and leader() in operator_pods())
    kubectl("-n", OPERATOR_NAMESPACE, "rollout", "status", "deployment/finetune")
    scene.job.project.evict(scene.pod_name)
    time.sleep(scene.random.random() * 1.5)
    print(f"\nThe other replica took over {kill_the_leader():.1f} s after the leader was killed", end="")


def pause_the_api_server(_):
    (server,) = (each for each in psutil.process_iter(["name"]) if each.info["name"] == "kube-apiserver")
    server.suspend()  # the cluster has a pid namespace of its own, so this is no other cluster's
    time.sleep(20)
    server.resume()


FAULTS = {
    "eviction": Fault(evict, "Disrupted", loses_steps=False),
    "drain": Fault(drain, "Disrupted", loses_steps=False),
    "preemption": Fault(preempt, "Disrupted", loses_steps=False),
    "deleted pod": Fault(lambda it: it.kubectl("delete", "pod", it.pod_name, "--wait=false"), "Disrupted", False),
    "deleted runner": Fault(delete_the_runner, "Disrupted", loses_steps=False),
    "pod deleted by force": Fault(force_delete, "Disrupted"),
    "lost node": Fault(cut_off_the_second_node, "Disrupted", needs_native_cluster=True),
    "SIGTERM to a rank": Fault(signal_the_rank("TERM"), "Disrupted", loses_steps=False),
    "SIGKILL to a rank": Fault(signal_the_rank("KILL"), "Crashed", counts_as_failure=True),
    "frozen rank": Fault(signal_the_rank("STOP"), "Stalled", counts_as_failure=True),
    "exception": Fault(cue("crash"), "Crashed", counts_as_failure=True),
    "hang": Fault(cue("hang"), "Stalled", counts_as_failure=True),
    "pod out of memory": Fault(cue("hog"), "PodOutOfMemory"),
    "suspend": Fault(suspend, "Suspended", loses_steps=False),
    "edit": Fault(lambda it: it.job.edit(checkpoints={"keep": it.random.randint(3, 99)}), "SpecChanged", False),
    "damaged checkpoint": Fault(damage_the_newest_checkpoint, "Suspended"),
    "operator killed": Fault(lambda _: kill_operator(), loses_steps=False),
    "operator killed in an eviction": Fault(evict_as_the_operator_dies, "Disrupted", loses_steps=False),
    "leading operator killed in an eviction": Fault(
        evict_as_the_leader_dies, "Disrupted", loses_steps=False, needs_native_cluster=True
    ),
    "operator upgraded": Fault(lambda it: install_chart(hubEndpoint=f"http://127.0.0.1:{it.random.randint(1, 999)}")),
    "API server away": Fault(pause_the_api_server, loses_steps=False, needs_native_cluster=True),
}


def available_faults():
    native = os.environ["CLUSTER_FLAVOUR"] == "native"
    return [name for name, fault in FAULTS.items() if native or not fault.needs_native_cluster]


def start_victim(project, name, stage, steps, slow, backend=None):
    """ZeRO-3 tunes an adapter with dropout, and DDP every weight."""
    advertise(SLOT, 2)
    with_a_slot = {"spec": {"containers": [{"name": "trainer", "resources": {"limits": {SLOT: "1"}}}]}}
    return project.start_faulty(
        name,
        slow=slow,
        lora={"dropout": 0.1} if stage else None,
        dataset={"eval": {"uri": "pvc://disk/eval.jsonl"}},
        training={"maxSteps": steps, "globalBatchSize": 2},
        compute={"nodes": len(nodes()), "backend": backend},
        deepspeed={"stage": stage},
        checkpoints={"everySteps": 4},
        reporting={"evalEverySteps": 10},
        stallSeconds=20,
        backoffLimit=10,
        podTemplate=with_a_slot,
    )


def endure(job, name, random):
    """Strikes a job that is training, waits until it trains again, and checks what the fault cost."""

    def times_ended():
        return sum(event["reason"] == fault.reason for event in job.events())

    fault, before = FAULTS[name], job.passes_step(1)
    scene, ended = Scene(job, random, random.choice(job.pods())), times_ended()
    fault.strike(scene)
    attempt = before["run"]["attempt"] + (fault.reason is not None)
    now = job.wait(lambda status: status["run"]["attempt"] >= attempt and status["phase"] == "Running")
    after = job.passes_step(now["progress"]["step"] + 1)

    lost = after["run"]["lostSteps"] - before["run"]["lostSteps"]
    assert after["run"]["attempt"] == attempt, job.describe()
    assert after["run"]["failures"] - before["run"]["failures"] == fault.counts_as_failure, job.describe()
    assert lost <= (4 if fault.loses_steps else 0), job.describe()
    if fault.counts_as_failure:
        assert (after["lastFailure"]["reason"], after["lastFailure"]["rank"]) == (fault.reason, scene.rank)
    if fault.reason and "operator" not in name:  # which may die between the status and its Event
        assert times_ended() == ended + 1, job.describe()
    return lost, scene.timings


def _process_of(host_name, module):
    """A pod's first process, which can be seen only on the native cluster."""
    for process in psutil.process_iter(["cmdline"]):
        with suppress(psutil.Error):
            if module in (process.info["cmdline"] or []) and process.environ().get("HOSTNAME") == host_name:
                return process
    return None
