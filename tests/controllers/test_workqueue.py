"""The order in which reconcilers run, and who is woken by what."""

import asyncio

from malleo.controllers.cache.indexes import Index, Reader, Subscriptions
from malleo.controllers.framework.workqueue import OTHERS_PER_TURN, Reconciler, WorkQueue
from tests.api_server import eventually


class Noting(Reconciler):
    def __init__(self, queue, name, passes):
        super().__init__(queue, name)
        self.passes = passes

    async def _reconcile(self):
        self.passes.append(self.name)


async def test_an_urgent_pass_overtakes_a_fan_out_and_the_loop_turns_meanwhile():
    async with asyncio.TaskGroup() as tasks:
        queue, passes = WorkQueue(tasks, lambda: None), []
        runner = tasks.create_task(queue.run())
        for number in range(1000):
            reconciler = Noting(queue, number, passes)
            reconciler.wake(urgent=False)
            reconciler.wake(urgent=False)
        for _ in range(10):
            await asyncio.sleep(0)
        assert 0 < len(passes) <= 10 * OTHERS_PER_TURN
        Noting(queue, "urgent", passes).wake()
        await eventually(lambda: len(passes) == 1001, "one pass of each")
        assert passes.index("urgent") <= 12 * OTHERS_PER_TURN
        runner.cancel()


def test_a_reader_hears_once_of_a_change_in_what_it_has_read_and_of_no_other():
    subscriptions, heard = Subscriptions(), []
    index, reader = Index(subscriptions), Reader(subscriptions, heard.append)
    index.put("1", "view", "mine")
    assert reader.one(index, "mine") == "view"
    index.put("1", "view", "mine")
    index.put("2", "view", "other")
    assert not heard
    index.put("1", "new view", "mine")
    index.remove("1")
    assert heard == [True]
    reader.one(index, "mine")
    reader.close()
    assert not subscriptions.readers
