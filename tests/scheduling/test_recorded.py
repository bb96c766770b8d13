"""The planner's decisions for fixed seeds, as recorded. A refactoring must reproduce them.

After a change that is meant to decide otherwise, run this file with RECORD=1 and read the diff.
"""

import os
import random
from pathlib import Path
from zlib import crc32

import pytest

from malleo.scheduling.policies.default import Default
from malleo.scheduling.policies.paper import Paper
from malleo.simulation import synthetic
from malleo.simulation.contenders import Contender
from malleo.simulation.replay import replay
from tests.scheduling.builders import LAUNCHER
from tests.scheduling.lived_in import LivedIn, Size

RECORDS = Path(__file__).parent / "recorded"
POLICIES = {"default": lambda: Default(starvation_seconds=120), "paper": Paper}
MOST_PENDING = 12


def lived_in(policy, seed, queues):
    scene = LivedIn(
        Size(12, queues, 20, gangs=(1, 2, 4, 8, 16), rack=4, preemptible=0.1), policy, seed
    )
    events = [scene.add_job, scene.end_job, scene.add_stranger, scene.end_stranger]
    for _ in range(300):
        scene.now += scene.random.uniform(0, 20)
        pending = sum(not job.size for job in scene.jobs)
        scene.random.choices(events, [4 * (pending < MOST_PENDING), 1.5, 1, 1])[0]()
        while scene.planner.needs_plan or (scene.last.again_at or float("inf")) <= scene.now:
            for job, before in sorted(scene.plan().changed.items(), key=lambda each: each[0].name):
                allocations = sorted(
                    (pod.set == LAUNCHER, pod, each.node, each.device or "")
                    for pod, each in job.allocations.items()
                )
                where = crc32(" ".join(f"{node}:{gpu}" for _, _, node, gpu in allocations).encode())
                change = f"evicted for {job.evicted_for}" if job.evicted_for else job.size
                yield f"{scene.now:.0f} {job.name} {before} -> {change} at {where:08x}"
            scene.carry_out(scene.last)


def simulated(policy, seed):
    for run in replay(synthetic.elastic_paper(random.Random(seed)), Contender(policy)):
        yield f"{run.job.id} " + " ".join(f"{time:.1f}={slots}" for time, slots in run.sizes)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("scene", ["simulated", "no-queues", "queues"])
def test_decisions_are_as_recorded(scene, policy):
    lines = []
    for seed in range(3 if scene == "simulated" else 1):
        lines.append(f"seed {seed}")
        if scene == "simulated":
            lines += simulated(POLICIES[policy](), seed)
        else:
            lines += lived_in(POLICIES[policy](), seed, queues=4 * (scene == "queues"))
    path = RECORDS / f"{scene}-{policy}.txt"
    if os.environ.get("RECORD"):
        path.write_text("\n".join(lines) + "\n")
    assert lines == path.read_text().splitlines()
