"""The model of a cluster, with a scheduled job, its pods' outcomes for each night, and servers that follow it."""

import json

from finetune_api.identity import digest
from finetune_api.protocol.job_file import JOB_FILE
from finetune_api.status.reports import Gate, Outcome
from finetune_api.times import parse_timestamp
from tests.operator.model_cluster import PREPARED, SUCCEEDED, ModelCluster

BAD = Outcome(kind="Succeeded", result=SUCCEEDED.result.model_copy(update={"gate": Gate(passed=False, failures=["."])}))


class NightlyCluster(ModelCluster):
    def __init__(self, **spec):
        super().__init__(**{"schedule": "0 2 * * *"} | spec)
        self.rows, self.finished, self.roles = "first rows", set(), []
        self.around = {"uris_of_other_jobs": set()}

    def run(self, **outcomes):
        """Until the job rests. Each pod ends with the outcome that is given for its role, or else well."""
        while self.settle().ledger.workload or self.status.ledger.retry_at:
            if not (workload := self.status.ledger.workload):
                self.now = self.status.ledger.retry_at
                continue
            self.roles.append(workload.role)
            self.end(self.current_pods()[0], outcomes.get(workload.role) or self._outcome_of(workload.role))
        return self.status

    def night(self, rows=None, **outcomes):
        """Returns the roles of the pods that it took."""
        self.rows, self.roles = rows or self.rows, []
        self.now = max(self.now, parse_timestamp(self.status.next_run_time))
        self.tombstones.clear()
        self.run(**outcomes)
        return self.roles

    def job_file(self):
        return json.loads(next(each for each in reversed(self.bodies) if "data" in each)["data"][JOB_FILE])

    def add_follower(self, name, kind="Deployment", **spec):
        spec = spec or {"replicas": 2, "template": {"metadata": {"annotations": {"theirs": "kept"}}}}
        metadata = {"name": name, "generation": 1, "resourceVersion": "1"}
        self.followers[name] = {"kind": kind, "metadata": metadata, "spec": spec}
        self.roll_out(name)

    def roll_out(self, name, **status):
        body, counts = self.followers[name], dict.fromkeys(("replicas", "updatedReplicas", "availableReplicas"), 2)
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        body["status"] = counts | ready | {"observedGeneration": body["metadata"]["generation"]} | status

    def _outcome_of(self, role):
        if role == "check":
            return Outcome(kind="Checked", run_suffix=f"-{digest(self.rows)}", is_trained=self.rows in self.finished)
        if role == "prepare":
            return SUCCEEDED if self.rows in self.finished else PREPARED
        self.finished.add(self.rows)
        return SUCCEEDED
