"""The cache, through what a watch may miss, and the metrics that are made from it."""

import asyncio
import re

from prometheus_client import generate_latest

from finetune_operator.controller import watches
from finetune_operator.controller.cache import Cache, StoredJob
from finetune_operator.controller.metrics import Metrics
from finetune_operator.kube.client import ApiError
from tests.operator.model_cluster import ModelCluster, failure
from tests.support.environment import ROOT

KEY = ("ns", "job")


def body(uid, version="1", **fields):
    labels = {"finetune.dev/job": "job", "finetune.dev/workload": "w"}
    metadata = {"namespace": "ns", "name": uid, "uid": uid, "resourceVersion": version, "labels": labels}
    return {"metadata": metadata | {"creationTimestamp": "2026-01-01T00:00:00Z"}, "spec": {}, **fields}


async def watch_until_listed(server, cache):
    watching = watches.Watches(server, cache, [])
    task = asyncio.create_task(watching.run())
    for _ in range(50):
        await asyncio.sleep(0)
    assert watching.complete.is_set()
    task.cancel()


def test_what_went_in_a_gap_is_noticed_and_a_late_kind_is_picked_up(monkeypatch):
    monkeypatch.setattr(watches, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(watches, "_ABSENT_SECONDS", 0)
    lists = {"Pod": [[body("kept"), body("lost")], [body("kept")]], "PyTorchJob": [None, [body("late")]]}

    class Server:
        async def pages(self, kind, *_, **__):
            if (items := lists.get(kind, [[]]).pop(0)) is None:
                raise ApiError(404, "no such kind")
            yield {"items": items, "metadata": {"resourceVersion": "1"}}

        async def recent_names(self, *_):
            return set()

        async def get(self, kind, namespace, name):
            return body(name) if name == "newer-than-the-list" else None

        async def watch(self, kind, *_, **__):
            yield {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "2"}}}
            if lists.get(kind):
                raise ApiError(410, "too old")
            await asyncio.Event().wait()

    cache = Cache()
    for name in ("deleted", "newer-than-the-list"):
        cache["ns", name].job = StoredJob.of(body(name))
    asyncio.run(watch_until_listed(Server(), cache))
    assert {uid: pod.gone for uid, pod in cache[KEY].pods.items()} == {"kept": False, "lost": True}
    assert list(cache[KEY].children) == ["late"]
    cache.tidy()
    assert set(cache) == {KEY, ("ns", "newer-than-the-list")}


def test_a_follower_goes_with_its_label_and_one_that_went_in_a_gap_is_forgotten(monkeypatch):
    monkeypatch.setattr(watches, "_RETRY_SECONDS", 0)

    def server(name, job):
        found = body(name, spec={"template": {}})
        found["metadata"]["labels"] = {"finetune.dev/follows": job}
        return found

    lists = [[server("moved", "job"), server("lost", "job")], [server("moved", "job"), server("unlabelled", "job")]]

    class Server:
        async def pages(self, kind, *_, **__):
            if kind == "InferenceService":
                raise ApiError(500, "its webhook is down")
            yield {"items": lists.pop(0) if kind == "Deployment" else [], "metadata": {"resourceVersion": "1"}}

        async def recent_names(self, *_):
            return set()

        async def watch(self, kind, *_, **__):
            if kind == "Deployment" and lists:
                raise ApiError(410, "too old")
            if kind == "Deployment":
                yield {"type": "MODIFIED", "object": server("moved", "other")}
                yield {"type": "DELETED", "object": server("unlabelled", "job")}
            await asyncio.Event().wait()

    cache = Cache()
    asyncio.run(watch_until_listed(Server(), cache))
    cache.tidy()
    assert {key: list(entry.followers) for key, entry in cache.items()} == {("ns", "other"): [("Deployment", "moved")]}


def test_a_namespace_that_is_gone_and_an_object_that_is_unreadable_hold_nothing_up():
    class Server:
        async def pages(self, kind, namespace, *_, **__):
            if namespace == "deleted":
                raise ApiError(403, "forbidden")
            odd = [body("odd", status={"conditions": [{}]}), body("whole")]
            yield {"items": odd if kind == "Job" else [], "metadata": {"resourceVersion": "1"}}

        async def recent_names(self, kind, namespace):
            if namespace == "deleted":
                raise ApiError(403, "forbidden")
            return set()

        async def watch(self, *_, **__):
            yield await asyncio.Event().wait()

    async def scenario():
        watching = watches.Watches(Server(), cache, ["ns", "deleted"])
        task = asyncio.create_task(watching.run())
        await asyncio.wait_for(watching.complete.wait(), 10)
        task.cancel()

    cache = Cache()
    asyncio.run(scenario())
    assert list(cache[KEY].children) == ["whole"]


def test_an_answer_that_comes_late_brings_back_nothing():
    entry = Cache()[KEY]
    entry.mark_deleted("child")
    assert not entry.put("Job", body("child"))
    entry.refresh(body("job"))
    assert (entry.job, entry.children) == (None, {})
    entry.job = StoredJob.of(body("job", "10"))
    entry.refresh(body("job", "9"))
    assert entry.job.version == "10"


def test_the_metrics_follow_a_job_keep_its_text_as_text_and_are_all_in_the_manual():
    cache, cluster = Cache(), ModelCluster(compute={"devicesPerNode": 4})
    metrics, cluster.labels = Metrics(cache, ["a.b/team"]), {"a.b/team": "x"}
    (pod,) = cluster.train()
    cluster.now += 100
    cluster.end(pod, failure("Crashed"))
    for _ in range(3):
        seen = cluster.observe()
        metrics.count(seen.job, cluster.reconcile(seen))
    value = metrics.registry.get_sample_value
    assert value("finetune_failures_total", {"namespace": "default", "reason": "Crashed"}) == 1
    held = {"namespace": "default", "resource": "nvidia.com/gpu", "label_a_b_team": "x"}
    assert value("finetune_device_seconds_total", held) == 400

    cache[KEY].job = StoredJob.of(body("job", status={"phase": "Running", "reason": 'a"\n', "progress": {"step": 3}}))
    assert b'name="job"' not in generate_latest(metrics.registry), "a standby shows no job"
    metrics.set_leading(True)
    assert value("finetune_job_step", {"namespace": "ns", "name": "job", "label_a_b_team": ""}) == 3
    assert value("finetune_jobs", {"namespace": "ns", "phase": "Running"}) == 1
    text = generate_latest(metrics.registry).decode()
    assert 'reason="a\\"\\n"' in text
    names = {name for name in re.findall(r"# TYPE (finetune_\w+)", text) if not name.endswith("_created")}
    assert names == set(re.findall(r"`(finetune_(?!trainer)\w+)`", (ROOT / "docs/guides/operations.md").read_text()))
    cache[KEY].job = None
    assert b'name="job"' not in generate_latest(metrics.registry)
