"""Cells in a ring. In each step, a task for each cell adds the previous cell's value to its own.

The values exist only in the workers' object stores, each until the next step has used it.
"""

import argparse
import socket
import time
from pathlib import Path

import ray

CELLS = 8
MODULUS = 1_000_003
PADDING = 200_000  # Ray sends a result of under 100 KiB to the driver, and stores it nowhere else.

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--pause", type=float, default=1, help="seconds that each task sleeps")
parser.add_argument("--stop-file", type=Path, help="end after the step in which this file appears")
options = parser.parse_args()


@ray.remote(num_returns=2)
def advance(cell, own, previous):
    time.sleep(options.pause)
    value = (own[0] + previous[0] + cell * cell) % MODULUS
    return (value, bytes(PADDING)), socket.gethostname()


here = socket.gethostbyname(socket.gethostname())
with ray.init(f"{here}:6379", _node_ip_address=here):
    cells = [(cell, None) for cell in range(CELLS)]
    for step in range(1, options.steps + 1):
        cells, hosts = zip(
            *[advance.remote(cell, cells[cell], cells[cell - 1]) for cell in range(CELLS)],
            strict=True,
        )
        print(f"step={step} hosts={','.join(sorted(set(ray.get(list(hosts)))))}")
        if options.stop_file and options.stop_file.exists():
            break
    print(f"result steps={step} values={[value for value, _ in ray.get(list(cells))]}")
