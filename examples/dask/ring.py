"""Cells in a ring. In each step, a task for each cell adds the previous cell's value to its own.

The values exist only in the workers' memory.
"""

import argparse
import socket
import time
from pathlib import Path

from distributed import Client

CELLS = 8
MODULUS = 1_000_003

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--scheduler", default="ring-scheduler:8786")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--pause", type=float, default=1, help="seconds that each task sleeps")
parser.add_argument("--stop-file", type=Path, help="end after the step in which this file appears")
options = parser.parse_args()


def advance(cell, own, previous):
    time.sleep(options.pause)
    return (own[0] + previous[0] + cell * cell) % MODULUS, socket.gethostname()


with Client(options.scheduler) as client:
    cells = [(cell, None) for cell in range(CELLS)]
    for step in range(1, options.steps + 1):
        cells = [
            client.submit(advance, cell, cells[cell], cells[cell - 1], key=f"advance-{step}-{cell}")
            for cell in range(CELLS)
        ]
        values, hosts = zip(*client.gather(cells), strict=True)
        print(f"step={step} hosts={','.join(sorted(set(hosts)))}")
        if options.stop_file and options.stop_file.exists():
            break
    print(f"result steps={step} values={list(values)}")
