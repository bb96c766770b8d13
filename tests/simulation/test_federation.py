"""Stealing, on an event clock. The federation fails at any overbooking, and hangs at a deadlock."""

import random

import pytest

from malleo.simulation.federation import Costs, Federation, Gang


@pytest.mark.parametrize("seed", range(5))
def test_gangs_of_any_width_all_start_however_the_watches_lag(seed):
    chance = random.Random(seed)
    world = Federation(4, 6, 4, Costs(own_pod=0.01, delay=chance.choice([0.001, 0.3])))
    sizes = [chance.choice([1, 3, 9, 17, 24]) for _ in range(40)]
    gangs = [Gang(f"g{n}", n // 8, size, chance.uniform(1, 20)) for n, size in enumerate(sizes)]
    world.run(gangs)
    assert max(gang.start for gang in gangs) < sum(gang.seconds + 5 for gang in gangs)
    assert sum(each.stealing.conflicts for each in world.controllers)


def test_the_central_tier_keeps_other_partitions_from_starving_a_wide_gang():
    def wait(central):
        wide = Gang("wide", 100, 16, 10)
        small = [Gang(f"g{n}", 20 * n, 2, 70) for n in range(100)]
        Federation(3, 4, 4, Costs(), central).run([wide, *small])
        return wide.start - wide.submit

    assert wait(True) < 500 and wait(False) > 1500
