import asyncio

from finetune_api.protocol import labels
from finetune_operator.controller.cache import Entry
from finetune_operator.controller.live_objects import read_live_objects
from finetune_operator.job import read_job
from tests.support.specs import manifest


class Server:
    def __init__(self, *objects):
        self.objects, self.lists = dict(objects), 0

    async def get(self, kind, _, name):
        return self.objects.get((kind, name))

    async def find(self, kind, *_, **__):
        self.lists += 1
        return [body for (each, _), body in self.objects.items() if each == kind]


def stored(kind, name, workload="w", job="job"):
    metadata = {"name": name, "uid": f"{kind}/{name}", "labels": {labels.JOB: job, labels.WORKLOAD: workload}}
    return (kind, name), {"metadata": metadata, "spec": {}}


def read(server, entry, role=None, size=1):
    workload = role and {"role": role, "name": "w", "size": size, "image": "i", "createdAt": 0}
    job = read_job(manifest() | {"status": {"ledger": {"what": "", "how": "", "workload": workload}}})
    children, pods = asyncio.run(read_live_objects(server, job, entry))
    return {each.uid for each in (*children, *pods)}


def test_what_the_watches_have_missed_is_found_by_name_and_still_once_the_status_names_it_no_longer():
    server, entry = Server(stored("StatefulSet", "w"), stored("Service", "w"), stored("Pod", "w-1")), Entry()
    assert read(server, entry, "train", size=2) == read(server, entry) == {"StatefulSet/w", "Service/w", "Pod/w-1"}
    assert server.lists == 0


def test_what_is_gone_or_is_another_jobs_is_left_out():
    entry = Entry()
    entry.put("Service", stored("Service", "earlier", "earlier")[1])
    assert read(Server(stored("ConfigMap", "w", job="other")), entry, "train") == set()


def test_a_batch_jobs_pod_is_listed_only_until_its_name_is_known():
    server, entry = Server(stored("Job", "w"), stored("Pod", "w-x7k2p")), Entry()
    assert read(server, entry, "prepare") == read(server, entry, "prepare") == {"Job/w", "Pod/w-x7k2p"}
    assert server.lists == 1


def test_many_pods_are_one_list():
    server = Server(*(stored("Pod", f"w-{index}") for index in range(100)))
    assert (len(read(server, Entry(), "train", size=100)), server.lists) == (100, 1)
