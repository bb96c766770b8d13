"""Cells in a ring. In each step, a shuffle adds every cell's value to the next cell's.

The values exist only in the executors' shuffle files, and the cells' weights only in their caches.
"""

import argparse
import operator
import socket
import time
from pathlib import Path

from pyspark import SparkContext

CELLS = 4
MODULUS = 1_000_003

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--pause", type=float, default=1, help="seconds that each task sleeps")
parser.add_argument("--stop-file", type=Path, help="end after the step in which this file appears")
options = parser.parse_args()


def send(pair):
    (cell, value), weight = pair
    time.sleep(options.pause)
    return [(cell, (value + weight) % MODULUS), ((cell + 1) % CELLS, value % MODULUS)]


with SparkContext() as spark:
    cells = spark.parallelize(range(CELLS), CELLS)
    weights = cells.map(lambda cell: cell * cell).cache()
    values = cells.map(lambda cell: (cell, cell))
    for step in range(1, options.steps + 1):
        sent = values.zip(weights).flatMap(send)
        values = sent.reduceByKey(operator.add, CELLS, partitionFunc=int)
        hosts = values.map(lambda _: socket.gethostname()).collect()
        print(f"step={step} hosts={','.join(sorted(set(hosts)))}", flush=True)
        if options.stop_file and options.stop_file.exists():
            break
    result = [value % MODULUS for _, value in values.collect()]
    print(f"result steps={step} values={result}", flush=True)
