import asyncio

from finetune_operator.controller.queue import WorkQueue


def test_a_key_added_while_it_is_worked_on_is_worked_on_once_more_and_never_twice_at_a_time():
    async def scenario():
        queue, log, done = WorkQueue(), [], asyncio.Event()

        async def work(key):
            log.append("begin")
            if len(log) == 1:
                queue.add(key)
                queue.add(key)
            await asyncio.sleep(0)
            log.append("end")
            if len(log) == 6:
                done.set()
            return 0 if len(log) == 4 else None

        workers = [asyncio.create_task(queue.serve(work)) for _ in range(3)]
        queue.add(("namespace", "job"))
        await asyncio.wait_for(done.wait(), 10)
        for worker in workers:
            worker.cancel()
        return log

    assert asyncio.run(scenario()) == ["begin", "end"] * 3


def test_work_that_never_waits_leaves_room_for_other_tasks():
    async def scenario():
        queue = WorkQueue()

        async def work(key):
            return None

        for number in range(100):
            queue.add(("namespace", str(number)))
        worker = asyncio.create_task(queue.serve(work))
        await asyncio.sleep(0)
        worker.cancel()
        return queue.depth

    assert asyncio.run(scenario()) == 99
