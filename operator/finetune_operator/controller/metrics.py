"""What Prometheus scrapes. docs/guides/operations.md lists it."""

import time
from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from finetune_api.spec import JobSpec
from finetune_api.status.job import Phase
from finetune_api.status.score_table import MODELS
from finetune_operator.controller.cache import Cache, StoredJob
from finetune_operator.job import Job
from finetune_operator.lifecycle.decision import Decision
from finetune_operator.settings import metric_label

_QUEUE_BUCKETS = (10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400)
_EXPECTED_CODES = (404, 409, 410)  # an absent object, a lost race, a watch that must list again
_JOB_GAUGES = {
    "step": "Optimizer steps made",
    "total_steps": "Optimizer steps in the run",
    "loss": "The recent training loss",
    "eval_loss": "The last evaluation's loss",
    "peak_memory_bytes": "The most memory that any device has held",
    "tokens_per_second": "Tokens a second over all devices, while it runs",
    "share_of_peak": "The share of its devices' peak arithmetic that those tokens need, while it runs",
    "remaining_seconds": "The time left at the recent rate, while it runs",
    "checkpoint_age_seconds": "The time since the newest checkpoint, while it runs",
    "devices": "The devices that it holds, while it holds any",
    "answers": "The answers that its evaluation has so far",
    "gate_passed": "Whether its gate holds, once that is known",
    "queued_seconds": "How long it has waited in its queue, while it waits",
    "next_run_timestamp_seconds": "The next time of its schedule, if it has one",
    "unready_followers": "Its followers that do not serve the published run with all their pods, if it has any",
}


class Metrics:
    def __init__(self, cache: Cache, label_keys: list[str]) -> None:
        self.registry = registry = CollectorRegistry()
        self._label_keys = label_keys
        self._jobs = _JobGauges(cache, label_keys)
        ProcessCollector(registry=registry)
        theirs = [metric_label(key) for key in label_keys]

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"finetune_{name}", meaning, labels, registry=registry)

        self._failures = counter("failures", "Failures of jobs, retried or not", "namespace", "reason")
        self._disruptions = counter("disruptions", "Attempts ended by an eviction or a lost pod", "namespace")
        self._device_seconds = counter(
            "device_seconds", "Time that devices were held", "namespace", "resource", *theirs
        )
        self._queue_wait = Histogram(
            "finetune_queue_wait_seconds",
            "Finished waits in a Kueue queue",
            ("namespace", "queue"),
            buckets=_QUEUE_BUCKETS,
            registry=registry,
        )
        self._requests = counter("operator_api_requests", "Requests to the API server", "method")
        self._errors = counter("operator_api_errors", "Those that failed; code 0 is no answer", "code")
        for code in (0, 403, 429, 500):  # a series that begins at 1 has no increase
            self._errors.labels(code)
        self.reconcile_seconds = Histogram(
            "finetune_operator_reconcile_seconds", "The length of a pass over one job", registry=registry
        )
        self.queue_depth = Gauge("finetune_operator_queue_depth", "Jobs that wait for a pass", registry=registry)
        self._leader = Gauge("finetune_operator_leader", "Whether this replica leads", registry=registry)

    def set_leading(self, leading: bool) -> None:
        """Only the leader shows the jobs, or a sum would count each twice."""
        self._leader.set(leading)
        (self.registry.register if leading else self.registry.unregister)(self._jobs)

    def count_request(self, method: str, code: int) -> None:
        self._requests.labels(method).inc()
        if not 200 <= code < 400 and code not in _EXPECTED_CODES:
            self._errors.labels(code).inc()

    def count(self, job: Job, decision: Decision) -> None:
        """Once the decision's status is written, which happens once."""
        if decision.failure:
            self._failures.labels(job.namespace, decision.failure).inc()
        before, after, spec = job.status, decision.status, job.parsed_spec
        if not (before.run and after.run and before.run.name == after.run.name and isinstance(spec, JobSpec)):
            return
        self._disruptions.labels(job.namespace).inc(max(0, after.run.disruptions - before.run.disruptions))
        if after.run.attempt:
            theirs = [job.labels.get(key, "") for key in self._label_keys]
            resource = spec.compute.device_class or spec.compute.device_resource or "cpu"
            held = self._device_seconds.labels(job.namespace, resource, *theirs)
            held.inc(max(0, after.run.device_seconds - before.run.device_seconds))
        if Phase.QUEUED in (before.phase, after.phase):
            waits = self._queue_wait.labels(job.namespace, spec.compute.queue or "")
            if after.phase != Phase.QUEUED:
                waits.observe(max(0, after.run.queued_seconds - before.run.queued_seconds))


class _JobGauges(Collector):
    """Made from the cache at each scrape, so a deleted job has none."""

    def __init__(self, cache: Cache, label_keys: list[str]) -> None:
        self._cache = cache
        self._label_keys = label_keys

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels, now = ["namespace", "name", *map(metric_label, self._label_keys)], time.time()
        info = GaugeMetricFamily("finetune_job_info", "1 for each job", labels=[*labels, "phase", "reason"])
        gauges = {
            name: GaugeMetricFamily(f"finetune_job_{name}", meaning, labels=labels)
            for name, meaning in _JOB_GAUGES.items()
        }
        scores = GaugeMetricFamily(
            "finetune_job_score", "An evaluation's mean, for each model", labels=[*labels, "metric", "model"]
        )
        intervals = GaugeMetricFamily(
            "finetune_job_score_interval",
            "The ends of the tuned model's 95% interval",
            labels=[*labels, "metric", "end"],
        )
        tally: Tally[tuple[str, str]] = Tally()
        for key, entry in self._cache.items():
            if job := entry.job:
                tally[key[0], job.phase] += 1
                values = [*key, *(job.labels.get(each, "") for each in self._label_keys)]
                info.add_metric([*values, job.phase, job.reason], 1)
                for name, value in _readings(job, now).items():
                    if value is not None:
                        gauges[name].add_metric(values, value)
                for score in {each.get("metric", ""): each for each in job.result.get("scores", [])}.values():
                    for family, keys in ((scores, MODELS), (intervals, ("low", "high"))):
                        for name in filter(score.__contains__, keys):
                            family.add_metric([*values, score.get("metric", ""), name], score[name])
        jobs = GaugeMetricFamily("finetune_jobs", "Jobs by phase", labels=["namespace", "phase"])
        for namespace in {namespace for namespace, _ in tally}:
            for phase in Phase:
                jobs.add_metric([namespace, phase], tally[namespace, phase])
        yield from (jobs, info, *gauges.values(), scores, intervals)


def _readings(job: StoredJob, now: float) -> dict[str, float | None]:
    progress = job.progress
    readings = {
        "step": progress.get("step"),
        "total_steps": progress.get("totalSteps"),
        "loss": progress.get("loss"),
        "eval_loss": progress.get("evalLoss"),
        "peak_memory_bytes": progress.get("peakMemoryBytes"),
        "answers": progress.get("answers"),
        "gate_passed": job.result.get("gate", {}).get("passed"),
        "devices": job.held_devices or None,
        "queued_seconds": job.queued_since and now - job.queued_since,
        "next_run_timestamp_seconds": job.next_run_time,
        "unready_followers": job.unready_followers,
    }
    if job.phase == Phase.RUNNING:
        readings["tokens_per_second"] = progress.get("tokensPerSecond")
        readings["share_of_peak"] = progress.get("shareOfPeak")
        readings["remaining_seconds"] = progress.get("remainingSeconds")
        readings["checkpoint_age_seconds"] = job.checkpoint_time and now - job.checkpoint_time
    return readings
