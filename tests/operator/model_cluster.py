"""A cluster in memory, for driving the pure lifecycle through more histories than a real one has time for.

It follows what was measured of Kubernetes: a StatefulSet replaces a deleted pod under the same name, a deleted pod
stays until its grace period ends, and one on a lost node stays, and runs, for ever.
"""

import itertools
from dataclasses import replace

from finetune_api.protocol import job_file, labels
from finetune_api.status.facts import Facts
from finetune_api.status.job import JobStatus
from finetune_api.status.reports import Failure, Outcome, Progress, Report, Result
from finetune_api.times import timestamp
from finetune_operator.backends import runners
from finetune_operator.job import read_job
from finetune_operator.lifecycle import decision
from finetune_operator.lifecycle.decide import decide
from finetune_operator.lifecycle.followers import read_follower
from finetune_operator.lifecycle.observation import RUNNERS, Child, Claim, Observation, Surroundings, read_child
from finetune_operator.lifecycle.pods import Exit, Pod
from finetune_operator.manifests.blueprint import blueprint_of
from finetune_operator.manifests.workloads import workload_objects
from finetune_operator.planning.deepspeed_input import merged
from finetune_operator.settings import Settings
from tests.support.specs import manifest

FACTS = Facts(
    parameters=10**8,
    trainable_parameters=10**8,
    layers=8,
    hidden_size=512,
    download_bytes=0,
    rows=320,
    tokens=32000,
    longest_row=200,
    global_batch_size=32,
    total_steps=10,
)
PREPARED = Outcome(kind="Prepared", facts=FACTS)
SUCCEEDED = Outcome(kind="Succeeded", result=Result(steps=10, train_loss=1.0))


def stopped(step):
    progress = Progress(step=step, total_steps=1000, percent=0)
    return Outcome(kind="Stopped", report=Report(progress=progress, latest_checkpoint=step))


def failure(reason, rank=0):
    return Outcome(kind="Failed", failure=Failure(rank=rank, reason=reason, message=f"Rank {rank}: {reason}."))


class ModelCluster:
    def __init__(self, **spec):
        self.spec = manifest(**spec)["spec"]
        self.generation = self.version = 1
        self.status = JobStatus()
        self.now = 1_000_000
        self.settings = Settings()
        self.children: list[Child] = []
        self.pods: dict[str, Pod] = {}
        self.tombstones: list[Pod] = []
        self.templates = {}
        self.bodies = []
        self.labels = {}
        self.lost_nodes = set()
        self.claims = {"models": Claim(bound=True, shared=True)}
        self.config_maps = {}
        self.jobs = {}
        self.warnings = []
        self.nodes = []
        self.followers = {}  # each one's object, by its name
        self.follower_refusal = None
        self.around = {}  # any other field of the Surroundings
        self.facts = FACTS
        self.events = []
        self.created = []
        self.deleted = False
        self._numbers = itertools.count()

    # The operator's side

    def observe(self):
        metadata = {"name": "job", "uid": "u", "generation": self.generation, "resourceVersion": str(self.version)}
        body = {"metadata": metadata | {"labels": self.labels}, "spec": self.spec, "status": self.status.to_json()}
        job = read_job(body, self.settings.job_defaults)
        around = Surroundings(
            dict(self.claims), self.config_maps, self.jobs, self.warnings, frozenset(self.lost_nodes), self.nodes
        )
        around = replace(around, **self.around)
        followers = [read_follower(each["kind"], each) for each in self.followers.values()]
        followers = [replace(each, refusal=self.follower_refusal) for each in followers]
        pods = [*self.pods.values(), *self.tombstones]
        return Observation(job, list(self.children), pods, around, followers=followers)

    def reconcile(self, seen=None, writes=None):
        """`seen` may be stale. The operator dies after `writes` writes."""
        seen = seen or self.observe()
        decided = decide(seen, self.settings, self.now)
        if seen.job.resource_version != str(self.version) or writes == 0:
            return decided
        if decided.status != self.status:
            self.status, self.version = decided.status, self.version + 1
        steps = [step for action in decided.actions for step in self._writes_of(seen.job, action)]
        for step in steps[: None if writes is None else writes - 1]:
            step()
        self.events += decided.events
        return decided

    def _writes_of(self, job, action):
        match action:
            case decision.CreateWorkload():
                blueprint = blueprint_of(job, self.status, self.settings, **vars(action))
                return [lambda body=body: self._create(body) for body in workload_objects(blueprint)]
            case decision.DeleteChild(child):
                return [lambda: self.delete_child(child)]
            case decision.DeletePod(pod, grace):
                return [lambda: self.delete_pod(pod.uid, grace or 120)]
            case decision.PatchChild(child, {"data": {job_file.STALL_FILE: seconds}}):
                return [lambda: self.update_child(child, stall_seconds=seconds)]
            case decision.PatchChild(child, {"data": {job_file.STARTED_FILE: _}}):
                return [lambda: self.update_child(child, announces_start=True)]
            case decision.PatchChild(child, {"metadata": {"annotations": {labels.NUDGED_AT: now}}}):
                return [lambda: self.update_child(child, nudged_at=int(now))]
            case decision.PatchChild(child, {"metadata": {"labels": {labels.QUEUE: queue}}}):
                return [lambda: self.update_child(child, queue=queue)]
            case decision.MoveFollower(follower, patch):
                return [] if self.follower_refusal else [lambda: self._patch_follower(follower.name, patch)]
        assert action == decision.DeleteJob()
        return [lambda: setattr(self, "deleted", True)]

    def _patch_follower(self, name, patch):
        body = self.followers[name]
        if patch["metadata"]["resourceVersion"] == body["metadata"]["resourceVersion"]:
            newer = {"generation": body["metadata"]["generation"] + 1, "resourceVersion": self._uid()}
            self.followers[name] = merged(body, patch | {"metadata": newer})

    def _create(self, body):
        kind, name = body["kind"], body["metadata"]["name"]
        if not any((child.kind, child.name) == (kind, name) for child in self.children):
            self.bodies.append(body)
            stored = {"metadata": body["metadata"] | {"uid": self._uid(), "creationTimestamp": timestamp(self.now)}}
            self.children.append(read_child(kind, body | stored))
            if kind in RUNNERS:
                self.created.append(name)
                self.templates[name] = runners()[kind].pod_template(body)

    def update_child(self, child, **changes):
        self.children = [replace(each, **changes) if each.uid == child.uid else each for each in self.children]

    # The user's and Kubernetes' side

    def edit(self, **changes):
        spec = {key: value for key, value in merged(self.spec, changes).items() if value is not None}
        if spec != self.spec:
            self.spec, self.generation, self.version = spec, self.generation + 1, self.version + 1

    def delete_child(self, child):
        self.children = [each for each in self.children if each.uid != child.uid]

    def delete_pod(self, uid, grace=120):
        if pod := self.pods.get(uid):
            self.update(pod, deleted_by=min(self.now + grace, pod.deleted_by or 2**62))
            if pod.node is None:
                self.remove(uid)

    def remove(self, uid):
        self.tombstones.append(replace(self.pods.pop(uid), gone=True))

    def update(self, pod, **changes):
        self.pods[pod.uid] = replace(self.pods[pod.uid], **changes)

    def end(self, pod, outcome=None, reason="Error"):
        self.update(pod, running=False, exit=Exit(1, reason, self.now, outcome), finished=pod.devices == 0)

    def make_pods(self):
        for runner in (child for child in self.children if child.kind in RUNNERS and not child.finished):
            self.update_child(runner, unanswered_since=None)
            if runner.suspended:
                continue
            notes = self.templates[runner.name]["metadata"]["annotations"]
            size = int(notes[labels.GROUP_SIZE])
            for index in range(size):
                name = f"{runner.name}-{index}"
                if all(pod.name != name for pod in self.pods.values()):
                    pod = Pod(name, self._uid(), runner.name, index, int(notes[labels.DEVICES]), size)
                    self.pods[pod.uid] = pod
            if runner.kind == "Job" and "standby" not in runner.name:
                self.update_child(runner, finished=True)

    def start(self, pod):
        self.update(pod, node=pod.node or f"node-{self._uid()}", running=True)

    def finish_deletions(self):
        for pod in list(self.pods.values()):
            if pod.deleted_by is not None and pod.node not in self.lost_nodes:
                self.remove(pod.uid)

    def current_pods(self):
        workload = self.status.ledger and self.status.ledger.workload
        return [pod for pod in self.pods.values() if workload and pod.workload == workload.name]

    def settle(self):
        """Lets the operator and Kubernetes do all that needs neither time nor a container's end."""
        for _ in range(4):
            self.reconcile()
            self.finish_deletions()
            self.make_pods()
            for pod in list(self.pods.values()):
                if not pod.has_run and pod.node not in self.lost_nodes:
                    self.start(pod)
        self.reconcile()
        return self.status

    def prepare(self):
        """Until the attempt's objects are asked for."""
        self.settle()
        self.end(self.current_pods()[0], Outcome(kind="Prepared", facts=self.facts))
        for _ in range(3):
            self.reconcile()
            self.finish_deletions()
        return self

    def pod_spec(self):
        """Of the newest workload."""
        return self.templates[self.created[-1]]["spec"]

    def train(self):
        """Until an attempt runs."""
        self.now = max(self.now, (self.status.ledger and self.status.ledger.retry_at) or 0)
        if self.settle().phase == "Preparing":
            self.end(self.current_pods()[0], Outcome(kind="Prepared", facts=self.facts))
        assert self.settle().phase == "Running", self.status.message
        return self.current_pods()

    def _uid(self):
        return f"uid-{next(self._numbers)}"
