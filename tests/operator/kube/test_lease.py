"""Leader election, on a clock that jumps whenever everything waits."""

import asyncio
import selectors

from finetune_operator.kube.client import ApiError
from finetune_operator.kube.lease import Lease


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now = 0.0
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                loop.now += timeout
                return super().select(0)

        super().__init__(Selector())

    def time(self):
        return self.now


class Server:
    def __init__(self):
        self.body = None
        self.cut_off = {}  # whether that replica's requests hang, rather than fail
        self.log = []

    def replica(self, name):
        async def reach():
            if name in self.cut_off:
                await asyncio.sleep(3600 * self.cut_off[name])
                raise ApiError(0, "no route")
            await asyncio.sleep(0.01)

        server = self

        class Client:
            async def get(self, *_):
                await reach()
                return server.body

            async def replace(self, body):
                await reach()
                version = server.body["metadata"]["resourceVersion"] if server.body else 0
                if body["metadata"].get("resourceVersion", 0) != version:
                    return None
                server.body = body | {"metadata": body["metadata"] | {"resourceVersion": version + 1}}
                return server.body

            create = replace

        async def live():
            lease, clock = Lease(Client(), "ns", "lease", name), asyncio.get_running_loop().time
            try:
                await lease.acquire()
                self.log.append((name, "leads", clock()))
                await lease.keep()
                self.log.append((name, "stands by", clock()))
            finally:
                await lease.release()

        return asyncio.create_task(live())


def history(fault):
    async def scenario():
        server = Server()
        first, second = server.replica("a"), server.replica("b")
        await asyncio.sleep(100)
        fault(server, first)
        await asyncio.sleep(100)
        assert not second.done()
        return list(server.log)

    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        log = runner.run(scenario())
    return [each[:2] for each in log], [each[2] - 100 for each in log]


def test_a_leader_that_is_cut_off_stops_before_the_other_begins():
    for hangs in (True, False):
        events, times = history(lambda server, _, hangs=hangs: server.cut_off.update(a=hangs))
        assert events == [("a", "leads"), ("a", "stands by"), ("b", "leads")]
        assert times[1] + 4 < times[2] < 18


def test_a_leader_that_stops_hands_over_at_once():
    events, times = history(lambda _, first: first.cancel())
    assert events == [("a", "leads"), ("b", "leads")]
    assert times[1] < 2
