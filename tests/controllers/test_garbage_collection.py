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

garbage_collection.LONGEST_SECONDS = -1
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
