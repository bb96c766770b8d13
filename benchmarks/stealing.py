"""Simulated: many controllers that steal nodes. The planner's code and its time are real."""

import gc
import math
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from statistics import fmean

from benchmarks.verdicts import Verdicts
from malleo.simulation.federation import Costs, Federation, Gang

COSTS = Costs(own_pod=0.0024, others_pod=0.00017, request=0.0004)
"""From the operator's CPU in `make bench`: for each pod of a burst, and of its start."""
SERVER_POD = 0.004 / 16
"""The API server's CPU for each pod of that burst, spread over 16 cores."""
NODES, SLOTS = 1100, 16
"""A burst fills nine tenths of that."""
BURSTS = [(n, NODES) for n in (1, 2, 4, 8, 16, 32, 64)] + [(1, 50_000), (16, 50_000)]
PODS = 16_000


def burst(controllers: int, nodes: int, costs: Costs = COSTS) -> tuple[float, float, int, int]:
    """Gangs of 2 to 18 come at once. Pods a second, planned and allocated; conflicts; swaps."""
    gc.disable()  # one heap stands for many processes'
    world, pick = Federation(controllers, nodes, SLOTS, costs), random.Random(0).randint
    for each in world.controllers:
        each.warm_up()
    gangs = [Gang(f"gang-{n}", 0, pick(2, 18), math.inf) for n in range(PODS // 10)]
    world.run(gangs)
    pods = sum(gang.size for gang in gangs)
    planned = pods / max(each.planning for each in world.controllers)
    conflicts = sum(each.stealing.conflicts for each in world.controllers)
    return planned, pods / max(gang.start for gang in gangs), conflicts, world.swaps


def stream(controllers: int, central: bool) -> tuple[float, float, float, int, int]:
    """On 32 nodes at 90% load, one gang in a hundred needs half of them. Mean waits, wide first."""
    world, chance = Federation(controllers, 32, SLOTS, COSTS, central), random.Random(0)
    now, gangs = 0.0, []
    for number in range(1500):
        size = 16 * SLOTS if number % 100 == 50 else chance.choice([4, 8, 16, 32])
        gangs.append(Gang(f"gang-{number}", now, size, chance.uniform(200, 1000)))
        now += chance.expovariate(0.9 * 32 * SLOTS / (17.4 * 600))
    world.run(gangs)
    wide = [gang.start - gang.submit for gang in gangs if gang.size > 32]
    others = fmean(gang.start - gang.submit for gang in gangs if gang.size <= 32)
    conflicts = sum(each.stealing.conflicts for each in world.controllers)
    return fmean(wide), max(wide), others, conflicts, world.swaps


def main() -> int:
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
        bursts = {key: pool.submit(burst, *key) for key in BURSTS}
        served = replace(COSTS, server_pod=SERVER_POD)
        limited = {n: pool.submit(burst, n, NODES, served) for n in (1, 2, 4, 8, 16)}
        cases = [(1, True), (4, False), (4, True), (8, False), (8, True)]
        streams = {key: pool.submit(stream, *key) for key in cases}
        print("Controllers, nodes; pods a second, planned and allocated; conflicts; swaps")
        for key, result in bursts.items():
            print(
                "{:6} {:7,} {:9,.0f} {:7,.0f} {:6,} {:6,}".format(*key, *result.result()),
                flush=True,
            )
        print("Allocated behind an API server with 16 cores")
        for controllers, result in limited.items():
            print(f"{controllers:6} {result.result()[1]:7,.0f}", flush=True)
        print("Controllers, central tier; waits: wide mean and longest, others; conflicts; swaps")
        for key, waits in streams.items():
            print(
                "{:6} {!s:6} {:7,.0f} {:7,.0f} {:7,.0f} {:6,} {:7,}".format(*key, *waits.result())
            )
    verdicts = Verdicts()
    for nodes in (NODES, 50_000):
        gain = bursts[16, nodes].result()[0] / bursts[1, nodes].result()[0]
        verdicts.at_least(
            f"Planning throughput of 16 against one, {nodes:,} nodes", gain, 10, ".1f"
        )
    return 1 if verdicts.missed else 0


if __name__ == "__main__":
    sys.exit(main())
