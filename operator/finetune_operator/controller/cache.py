"""What the watches last said. It only saves reads: every action is decided again on live objects."""

import time
from collections import defaultdict
from dataclasses import dataclass, field, replace

from finetune_api.reports import AgentState
from finetune_operator.job import Job
from finetune_operator.lifecycle.observation import Child, Observation, Refusal
from finetune_operator.lifecycle.pods import Pod

Key = tuple[str, str]  # a job's namespace and name
_REMEMBER_GONE_PODS_SECONDS = 300


@dataclass
class Entry:
    job: Job | None = None
    children: dict[str, Child] = field(default_factory=dict)  # by UID, like the pods
    pods: dict[str, Pod] = field(default_factory=dict)
    gone_at: dict[str, float] = field(default_factory=dict)
    agent: AgentState | None = None
    refusal: Refusal | None = None
    read_live_at: float = float("-inf")

    def bury(self, pod: Pod) -> None:
        """A deleted pod's last report can be read nowhere else."""
        self.pods[pod.uid] = replace(pod, gone=True)
        self.gone_at[pod.uid] = time.monotonic()

    def gone_pods(self) -> list[Pod]:
        for uid, when in list(self.gone_at.items()):
            if time.monotonic() - when > _REMEMBER_GONE_PODS_SECONDS:
                del self.gone_at[uid], self.pods[uid]
        return [self.pods[uid] for uid in self.gone_at]

    def observation(self, job: Job) -> Observation:
        return Observation(job, list(self.children.values()), list(self.pods.values()), agent=self.agent)


class Cache(defaultdict[Key, Entry]):
    def __init__(self) -> None:
        super().__init__(Entry)
