import subprocess
import sys

SCRIPT = """
import gc, weakref
from malleo.controllers import operator

class Cycle:
    def __init__(self):
        self.itself = self

operator.LONGEST_COLLECTION_SECONDS = -1
operator.keep_collections_short()
cycle = Cycle()
alive = weakref.ref(cycle)
gc.collect()
del cycle
gc.collect()
print(alive() is not None)
operator.THAW_SECONDS = 0
gc.collect()
gc.collect()
print(alive() is not None)
"""


def test_garbage_that_was_frozen_alive_is_collected_after_a_thaw():
    """In a process of its own, because it changes how the interpreter collects garbage."""
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "True\nFalse\n"
