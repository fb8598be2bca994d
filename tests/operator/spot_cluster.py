"""A model of a cluster that has room for only so many pods, around a job with compute.minNodes."""

from finetune_api.protocol.job_file import Holder
from finetune_api.status.reports import AgentState, Progress, Report
from tests.operator.model_cluster import ModelCluster


class Spot(ModelCluster):
    room, remaining_seconds = 99, 9999

    def __init__(self, nodes=4, min_nodes=2, **spec):
        spec["compute"] = {"nodes": nodes, "minNodes": min_nodes, "deviceMemory": "79Gi"} | spec.get("compute", {})
        super().__init__(**spec)

    def start(self, pod):
        if sum(each.node is not None for each in self.pods.values()) < self.room:
            super().start(pod)

    def observe(self):
        seen = super().observe()
        if not self.status.run:
            return seen
        progress = Progress(step=5, total_steps=1000, percent=0, remaining_seconds=self.remaining_seconds)
        holder = str(Holder(owner=seen.job.owner(1), attempt=self.status.run.attempt))
        agent = AgentState(holder=holder, report=Report(progress=progress, latest_checkpoint=4))
        return type(seen)(seen.job, seen.children, seen.pods, seen.surroundings, agent)

    def pass_time(self, seconds):
        """Returns the size of the attempt that then trains, if one does."""
        for _ in range(seconds // 10):
            self.settle()
            self.now += 10
        return self.status.plan.nodes if self.settle().phase == "Running" else None

    def lose_nodes(self, room):
        self.room = room
        for pod in [each for each in self.pods.values() if each.node][room:]:
            self.remove(pod.uid)

    def standby_pods(self):
        return [pod for pod in self.pods.values() if "standby" in pod.workload]
