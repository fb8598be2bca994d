"""The lifecycle's promises, over seeded random histories."""

from dataclasses import replace
from itertools import product
from random import Random

import pytest

from finetune_operator.lifecycle.decide import decide
from finetune_operator.lifecycle.decision import is_routine
from finetune_operator.lifecycle.observation import RUNNERS, Claim, Surroundings
from tests.operator.model_cluster import PREPARED, SUCCEEDED, ModelCluster, failure, stopped
from tests.operator.spot_cluster import Spot
from tests.support.invariants import check_status

FAILURES = ["Crashed", "Crashed", "PeerLost", "Stalled", "DeviceOutOfMemory", "PodOutOfMemory", "Diverged", "Unheard"]


class History:
    def __init__(self, seed):
        self.random = Random(seed)
        self.cluster = ModelCluster(compute={"nodes": self.random.choice([1, 2, 3])}, backoffLimit=5)
        self.views = []
        self.crashed = set()
        self.step = 0

    def happen(self):
        weights = {self.reconcile: 10, self.kubernetes_works: 8, self.container_ends: 3, self.time_passes: 2}
        weights |= dict.fromkeys([self.disruption, self.edit, self.operator_forgets], 1)
        self.random.choices(list(weights), list(weights.values()))[0]()
        self.views = [*self.views[-3:], self.cluster.observe()]

    def reconcile(self, calm=False):
        cluster, random = self.cluster, self.random
        before, known = cluster.status, len(cluster.created)
        stale = not calm and self.views and random.random() < 0.15
        seen = random.choice(self.views) if stale else cluster.observe()
        self.check_the_cache_would_do(seen)
        cluster.reconcile(seen, writes=random.randint(0, 3) if not calm and random.random() < 0.2 else None)
        if cluster.status is not before:
            check_status(cluster.status.to_json())
            self.check_counts(before, cluster.status)
            self.check_rest(seen, before)
        for name in cluster.created[known:]:
            self.check_alone(seen, name)

    def kubernetes_works(self):
        cluster = self.cluster
        cluster.make_pods()
        for pod in list(cluster.pods.values()):
            if pod.node in cluster.lost_nodes or self.random.random() < 0.3:
                continue
            if pod.deleted_by is None and not pod.has_run:
                cluster.start(pod)
            elif pod.deleted_by is not None and pod.running:
                self.step += self.random.randint(0, 1)
                cluster.end(pod, stopped(self.step or 1))
            elif pod.deleted_by is not None:
                cluster.remove(pod.uid)

    def container_ends(self):
        cluster, random = self.cluster, self.random
        if pods := [pod for pod in cluster.pods.values() if pod.running and pod.node not in cluster.lost_nodes]:
            pod = random.choice(pods)
            if random.random() < (0.1 if pod.devices else 0.85):
                cluster.end(pod, PREPARED if "prepare" in pod.name else SUCCEEDED)
            else:
                self.crashed.add(pod.workload)
                cluster.end(pod, random.choice([None, *map(failure, FAILURES)]), random.choice(["Error", "OOMKilled"]))

    def time_passes(self):
        self.cluster.now += self.random.choice([1, 5, 60, 400])

    def disruption(self):
        cluster, random = self.cluster, self.random
        kind = random.choice(["delete", "force", "lose", "child", "claim"])
        if kind == "claim":
            cluster.claims = {} if cluster.claims and random.random() < 0.3 else {"models": Claim(True, True)}
        elif kind == "child" and cluster.children:
            cluster.delete_child(random.choice(cluster.children))
        elif cluster.pods:
            pod = random.choice(list(cluster.pods.values()))
            if kind == "lose" and pod.node:
                cluster.lost_nodes.add(pod.node)
            cluster.remove(pod.uid) if kind == "force" else cluster.delete_pod(pod.uid)

    def edit(self):
        random = self.random
        edits = [
            {"suspend": random.random() < 0.4},
            {"suspend": False},
            {"trigger": random.choice("ab")},
            {"checkpoints": {"keep": random.randint(1, 3)}},
            {"compute": {"nodes": random.randint(1, 3)}},
            {"compute": {"backend": random.choice(["StatefulSet", "JobSet", "PyTorchJob"])}},
            {"output": {"alias": random.choice("ab")}},
            {"stallSeconds": random.randint(1, 999)},
            {"maxRunSeconds": random.choice([None, None, 500])},
            {"startDeadlineSeconds": random.choice([None, None, 100])},
            {"method": random.choice(["sft", "sft", "malformed"])},
        ]
        self.cluster.edit(**random.choice(edits))

    def operator_forgets(self):
        """A restart, or a gap in a watch: the last words of deleted pods are lost."""
        self.cluster.tombstones, self.views = [], []

    def check_the_cache_would_do(self, seen):
        """A routine decision needs no input that a pass on the cache lacks, and sleeps through no change."""
        settings, now, before = self.cluster.settings, self.cluster.now, seen.job.status
        whole = decide(seen, settings, now)
        if before.ledger and (before.ledger.workload or before.ledger.conclusion):
            blind = decide(
                replace(seen, surroundings=Surroundings(lost_nodes=seen.surroundings.lost_nodes)), settings, now
            )
            assert not is_routine(before, blind) or (blind.status, blind.actions) == (whole.status, whole.actions)
        if whole.status == before and not (whole.actions or whole.needs_resync):
            later = decide(seen, settings, now + (whole.recheck_seconds or 10**6) - 1)
            assert (later.status, later.actions) == (before, [])

    def check_alone(self, seen, name):
        """Never two attempts holding one run. A pod on a lost node is fenced off by the run folder's holder."""
        for pod in seen.pods:
            if pod.workload != name and pod.running and not pod.gone:
                assert pod.node in seen.surroundings.lost_nodes
                assert pod.deleted_by <= self.cluster.now
        assert [child.name for child in self.cluster.children if child.kind in RUNNERS] == [name]

    def check_rest(self, seen, before):
        """Never a device held by a finished or suspended job."""
        status = self.cluster.status
        if status.phase in ("Succeeded", "Failed", "Suspended"):
            assert status.ledger.workload is None
            if status.phase != before.phase:
                assert all(pod.gone or pod.node in seen.surroundings.lost_nodes for pod in seen.pods)
                assert not [child for child in seen.children if child.kind in RUNNERS]

    def check_counts(self, before, after):
        """Never a count lost, and none made up."""
        if not before.run or before.ledger.run_number != after.ledger.run_number:
            return
        for count in ("attempt", "disruptions", "lost_steps", "device_seconds"):
            assert getattr(after.run, count) >= getattr(before.run, count)
        assert after.run.attempt - before.run.attempt <= 1
        assert after.run.disruptions <= after.run.attempt
        verdict, edited = before.ledger.conclusion, after.observed_generation != before.observed_generation
        if verdict:
            assert edited or after.ledger.conclusion == verdict
            return
        counted = (
            after.run.failures - before.run.failures + after.ledger.publish_failures - before.ledger.publish_failures
        )
        workload = before.ledger.workload
        ended_by_itself = workload and after.last_failure != before.last_failure
        retried = ended_by_itself and after.last_failure.reason in ("Crashed", "PeerLost", "Stalled")
        assert counted == 1 if retried else counted in (0, 1)
        if counted:
            assert workload.name in self.crashed or after.last_failure.reason == "NoProgress"

    def calm_down(self):
        cluster = self.cluster
        cluster.claims = {"models": Claim(True, True)}
        cluster.edit(suspend=False, method="sft", maxRunSeconds=None, startDeadlineSeconds=None, backoffLimit=99)
        for round_number in range(40):
            self.reconcile(calm=True)
            if cluster.status.phase == "Failed":
                cluster.edit(backoffLimit=100 + round_number)
            cluster.now += 100
            cluster.finish_deletions()
            cluster.make_pods()
            for pod in cluster.current_pods():
                if not pod.has_run:
                    cluster.start(pod)
                elif pod.running:
                    cluster.end(pod, PREPARED if "prepare" in pod.name else SUCCEEDED)


class SpotHistory(History):
    """Of a job with minNodes, on a cluster whose room comes and goes."""

    def __init__(self, seed):
        super().__init__(seed)
        self.cluster = Spot(nodes=3, min_nodes=1, backoffLimit=5)

    def happen(self):
        if self.random.random() < 0.1:
            self.cluster.lose_nodes(self.random.randint(1, 3) + len(self.cluster.lost_nodes))
            self.cluster.now += 200
        for _ in range(self.random.choice([0, 0, 2])):
            self.kubernetes_works()
            self.reconcile()
        super().happen()

    def check_alone(self, seen, name):
        """A standby stands only beside an attempt, and the two never ask for more than the job's nodes."""
        if "standby" not in name:
            super().check_alone(seen, name)
            return
        ledger = self.cluster.status.ledger
        assert {child.name for child in self.cluster.children if child.kind in RUNNERS} <= {ledger.workload.name, name}
        assert ledger.workload.size + ledger.sizing.standby.size == seen.job.spec.compute.nodes

    def calm_down(self):
        self.cluster.room = 99
        super().calm_down()


@pytest.mark.parametrize(("kind", "seed"), [*product([History], range(120)), *product([SpotHistory], range(40))])
def test_the_promises_hold_and_the_job_finishes_once_things_calm_down(kind, seed):
    history = kind(seed)
    for _ in range(250):
        history.happen()
    history.calm_down()

    cluster = history.cluster
    assert cluster.status.phase == "Succeeded"
    assert cluster.children == []
    assert all(pod.node in cluster.lost_nodes for pod in cluster.pods.values())
    at_rest = cluster.status
    cluster.now += 1000
    assert cluster.reconcile().status == at_rest
