"""The operator on a real API server, beside a bare kopf controller and Kubernetes' own Job controller.

Each has a namespace of its own. The pods name a scheduler that does not exist, so none runs.
"""

import asyncio
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.support import bare_controller
from benchmarks.support.pretend_pods import PretendPods
from e2e.support.kubectl import eventually, kubectl
from finetune_api import KIND
from finetune_api.times import parse_timestamp
from finetune_operator.kube.client import ApiError, Kube
from tests.operator.model_cluster import ModelCluster
from tests.support.environment import ROOT
from tests.support.servers import free_port
from tests.support.specs import manifest

SINGLY, AT_ONCE, SIZES, REPORTING = 30, 1000, (500, 5000), (500, 1000)
IDLE_SECONDS, REPORTING_SECONDS = 30, 45
_NOWHERE = {"spec": {"schedulerName": "none"}}
_SPEC = {"podTemplate": _NOWHERE, "cpuPodTemplate": _NOWHERE}


async def each_of(items: Iterable, work: Callable[..., Awaitable], at_once: int = 16) -> None:
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(at_once)))


async def follow(kube: Kube, kind: str, namespace: str, note: Callable[[dict], None]) -> None:
    """Notes what there is, and each change. If it falls too far behind it lists again, so times can only grow."""
    try:
        while True:
            async for page in kube.pages(kind, namespace, {}):
                for item in page["items"]:
                    note(item)
            await _watch_until_behind(kube, kind, namespace, page["metadata"]["resourceVersion"], note)
    except ApiError as error:
        sys.exit(f"The watch of each {kind} failed: {error}")


async def _watch_until_behind(kube: Kube, kind: str, namespace: str, version: str, note: Callable) -> None:
    try:
        while True:
            async for event in kube.watch(kind, namespace, version):
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    note(event["object"])
    except ApiError as error:
        if error.code != 410:
            raise


class Arena:
    """Applies objects, and times each until its child shows in a watch."""

    def __init__(self, kube: Kube, namespace: str, body: dict, child_kind: str) -> None:
        self.kube, self.namespace, self.uids = kube, namespace, {}
        self._body, self._children = body, {}
        kubectl("create", "namespace", namespace)
        claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "models"}, "spec": claim}
        kubectl("-n", namespace, "create", "-f", "-", body=claim)
        eventually(lambda: kubectl("-n", namespace, "get", "serviceaccount", "default", check=False).returncode == 0)
        self.watch = asyncio.create_task(follow(kube, child_kind, namespace, self._note))

    def _note(self, child: dict) -> None:
        self._children[child["metadata"]["ownerReferences"][0]["name"]].set()

    async def apply(self, count: int) -> float:
        names = [f"job-{len(self._children) + number}" for number in range(count)]
        self._children |= {name: asyncio.Event() for name in names}

        async def create(name: str) -> None:
            created = await self.kube.create(self._body | {"metadata": {"name": name, "namespace": self.namespace}})
            self.uids[name] = created["metadata"]["uid"]

        began = time.perf_counter()
        await each_of(names, create)
        for name in names:
            await self._children[name].wait()
        return time.perf_counter() - began

    async def singly(self) -> float:
        seconds = []
        for _ in range(SINGLY):
            await asyncio.sleep(0.25)
            seconds.append(await self.apply(1))
        return statistics.median(seconds)

    async def race(self) -> tuple[float, float]:
        await calm()
        await self.apply(1)  # the controller is up
        await calm()
        times = await self.singly(), await self.apply(AT_ONCE)
        await calm()
        return times


async def calm() -> None:
    psutil.cpu_percent()
    await asyncio.sleep(2)
    while psutil.cpu_percent() > 20:
        await asyncio.sleep(2)


@asynccontextmanager
async def running(module: str, *arguments: str, **variables: str) -> AsyncIterator[psutil.Process]:
    with Path(os.environ["CLUSTER_VOLUMES"], "controllers.log").open("a") as log:
        process = psutil.Popen([sys.executable, "-m", module, *arguments], env=os.environ | variables, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def peak_megabytes(process: psutil.Process) -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6


class Ours:
    def __init__(self, namespace: str) -> None:
        self._url = f"http://127.0.0.1:{free_port('127.0.0.1')}"
        self._settings = json.dumps({"watchNamespaces": [namespace]})

    def start(self) -> object:
        variables = {"FINETUNE_HEALTH_URL": f"{self._url}/healthz", "FINETUNE_SETTINGS": self._settings}
        return running("finetune_operator.controller.main", **variables)

    async def metrics(self) -> dict[str, float]:
        async with aiohttp.request("GET", f"{self._url}/metrics") as answer:
            lines = re.findall(r"^finetune_operator_.*\n", await answer.text(), re.MULTILINE)
        samples = [sample for family in text_string_to_metric_families("".join(lines)) for sample in family.samples]
        writes = sum(each.value for each in samples if each.labels.get("method", "GET") != "GET")
        return {each.name.removeprefix("finetune_operator_"): each.value for each in samples} | {"writes": writes}

    async def is_ready(self) -> bool:
        with suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"{self._url}/readyz") as answer:
                return answer.ok
        return False

    async def has_passed_over(self, jobs: int) -> bool:
        with suppress(aiohttp.ClientError):
            metrics = await self.metrics()
            return metrics["reconcile_seconds_count"] >= jobs and not metrics["queue_depth"]
        return False


def bare_writes(namespace: str, path: Path) -> None:
    """Ours, as the lifecycle makes them."""
    cluster = ModelCluster(**_SPEC)
    (event,) = cluster.reconcile().events
    about = {"kind": KIND, "namespace": "default", "name": "job", "uid": "u"}
    told = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "job", "namespace": "default"}}
    told |= {"involvedObject": about, "type": "Normal", "reason": event.reason, "message": event.message}
    text = json.dumps([cluster.status.to_json(), *cluster.bodies, told]).replace('"default"', f'"{namespace}"')
    text = re.sub(r'"job(?=["-])', f'"{bare_controller.NAME}', text).replace('"u"', f'"{bare_controller.UID}"')
    path.write_text(text)


async def races(kube: Kube, ours: Ours, arena: Arena) -> None:
    cluster = ModelCluster(**_SPEC)
    cluster.reconcile()
    plain = Arena(kube, "job-controller", cluster.bodies[-1], "Pod")
    results = {"Kubernetes' Job controller": (*await plain.race(), None)}
    bare = Arena(kube, "bare", manifest(**_SPEC), "Job")
    with tempfile.NamedTemporaryFile() as file:
        bare_writes("bare", Path(file.name))
        async with running(bare_controller.__name__, "bare", file.name) as process:
            results["Bare kopf"] = (*await bare.race(), peak_megabytes(process))
    async with ours.start() as process:
        results["Ours"] = (*await arena.race(), peak_megabytes(process))
    print(f"| From apply to the child | Singly, median of {SINGLY} | {AT_ONCE:,} at once | Peak memory |")
    print("|---|---|---|---|")
    for name, (one, many, memory) in results.items():
        least, total, _ = results["Bare kopf"]
        times = f"{one * 1000:.0f} ms ({one / least:.2f}) | {many:.1f} s ({many / total:.2f})"
        print(f"| {name} | {times} | {f'{memory:.0f} MB' if memory else ''} |", flush=True)


async def at_size(ours: Ours, arena: Arena, size: int) -> None:
    async with ours.start() as process:
        await calm()
        await arena.apply(size - SINGLY - len(arena.uids))
        await calm()
        one = await arena.singly()
        await calm()
        memory = peak_megabytes(process)
    began = time.perf_counter()
    async with ours.start() as process:
        while not await ours.is_ready():
            await asyncio.sleep(0.25)
        ready = time.perf_counter() - began
        while not await ours.has_passed_over(size):
            await asyncio.sleep(1)
        restart = time.perf_counter() - began
        await calm()
        process.cpu_percent()
        await asyncio.sleep(IDLE_SECONDS)
        idle, writes, memory = (
            process.cpu_percent(),
            (await ours.metrics())["writes"],
            max(memory, peak_megabytes(process)),
        )
    figures = f"{one * 1000:.0f} ms | {memory:.0f} MB | {ready:.0f} s | {restart:.0f} s | {idle:.1f}% | {writes:.0f}"
    print(f"| {size:,} | {figures} |", flush=True)


async def reporting(ours: Ours, arena: Arena) -> None:
    updated: dict[str, int] = {}

    def note(job: dict) -> None:
        if progress := job["status"].get("progress"):
            updated[job["metadata"]["name"]] = parse_timestamp(progress["updateTime"])

    async def oldest_status() -> float:
        oldest = 0.0
        for _ in range(REPORTING_SECONDS):
            await asyncio.sleep(1)
            oldest = max(oldest, time.time() - min(updated.values()))
        return oldest

    arena.watch.cancel()
    watch, jobs = asyncio.create_task(follow(arena.kube, KIND, arena.namespace, note)), list(arena.uids.items())
    print(f"\n| Jobs reporting | Oldest status in {REPORTING_SECONDS} s | In the next | Operator's CPU | Peak memory |")
    print("|---|---|---|---|---|")
    async with ours.start() as process, PretendPods(arena.kube, arena.namespace) as pods:
        new_pods = asyncio.create_task(follow(arena.kube, "Pod", arena.namespace, pods.note))
        await calm()
        for count in REPORTING:
            await each_of(jobs[len(updated) : count], lambda job: pods.train(*job), at_once=64)
            while len(updated) < count:
                await asyncio.sleep(1)
            process.cpu_percent()
            oldest = f"{await oldest_status():.1f} s | {await oldest_status():.1f} s"  # the first follows the starts
            figures = f"{oldest} | {process.cpu_percent():.0f}% | {peak_megabytes(process):.0f} MB"
            print(f"| {count:,} of {len(jobs):,} | {figures} |", flush=True)
    watch.cancel()
    new_pods.cancel()


async def main() -> None:
    if "CLUSTER_VOLUMES" not in os.environ:  # never a developer's own cluster
        sys.exit("This runs in the project's own cluster: make bench NAME=operator")
    kubectl("apply", "--server-side", "-f", ROOT / "crds/finetunejobs.yaml")
    eventually(lambda: kubectl("get", "ftj", check=False).returncode == 0)
    kube = await Kube.connect()
    await races(kube, Ours("race"), Arena(kube, "race", manifest(**_SPEC), "Job"))
    print("\n| Jobs | One more | Peak memory | Restart: ready | Passed over all | Idle CPU | Writes in both |")
    print("|---|---|---|---|---|---|---|")
    ours, arena = Ours("scale"), Arena(kube, "scale", manifest(**_SPEC), "Job")
    for size in SIZES:
        await at_size(ours, arena, size)
    await reporting(ours, arena)
    await kube.close()


if __name__ == "__main__":
    asyncio.run(main())
