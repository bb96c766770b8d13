"""Each case has a process of its own, because it changes how the interpreter collects garbage."""

import subprocess
import sys

import pytest

SCRIPT = """
import gc, sys, weakref
from malleo.controllers import garbage_collection

class Cycle:
    def __init__(self):
        self.itself = self

garbage_collection.MOST_SURVIVORS = -1
garbage_collection.THAW_SECONDS = {pause}
garbage_collection.keep_collections_short()
cycle = Cycle()
alive = weakref.ref(cycle)
gc.collect()
del cycle
ballast = [str(number) for number in range(int({growth} * sys.getallocatedblocks()))]
gc.collect()
gc.collect()
print(alive() is None)
"""


@pytest.mark.parametrize(
    ("growth", "pause", "collected"), [(1.5, 0, True), (0.5, 0, False), (1.5, 3600, False)]
)
def test_frozen_garbage_is_collected_once_the_heap_has_doubled_and_the_pause_is_over(
    growth, pause, collected
):
    script = SCRIPT.format(growth=growth, pause=pause)
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{collected}\n"


CHURN = """
import gc
from malleo.controllers import garbage_collection

garbage_collection.MOST_SURVIVORS = 5000
garbage_collection.keep_collections_short()
gc.freeze()  # what the imports have left
frozen, in_flight = gc.get_freeze_count(), [None] * 1000
for number in range(500_000):
    cycle = in_flight[number % 1000] = []
    cycle.append(cycle)
print(gc.get_freeze_count() <= frozen)
"""


def test_however_many_cycles_come_and_go_none_is_frozen():
    assert subprocess.check_output([sys.executable, "-c", CHURN], text=True) == "True\n"
