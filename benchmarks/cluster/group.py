"""What a large PodGroup costs, from its creation until every member has a node."""

from benchmarks.cluster.race import track
from benchmarks.cluster.rig import Rig, cpu_seconds, for_each
from benchmarks.verdicts import Verdicts
from tests.controllers.process import Operator

NODES, SMALL, LARGE = 100, 200, 2000


async def cost_of(size: int, rig: Rig, operator: Operator) -> tuple[int, float]:
    """The operator's writes and its seconds of CPU."""
    async with track(rig) as (stage, tally):
        before, spent = await rig.quiet(), cpu_seconds(operator)
        await stage.gang("gang", 0, {}, minMember=size)
        members = for_each(
            range(size), lambda n: stage.member(f"m{n}", "gang", {"schedulerName": "malleo"})
        )
        await tally.until_placed(members, size)
        writes = (await rig.quiet() - before).total() - (1 + size)  # The benchmark made the rest.
        seconds = cpu_seconds(operator) - spent
    print(f"      A group of {size:,}: {writes:,} writes, {seconds:.2f} s of CPU")
    return writes, seconds


async def run(rig: Rig, verdicts: Verdicts) -> None:
    await rig.add_nodes(NODES, 32, with_kubelet=False)
    async with rig.operator() as operator:
        small, large = await cost_of(SMALL, rig, operator), await cost_of(LARGE, rig, operator)
    print(f"      CPU for {LARGE:,} members, against {SMALL}: {large[1] / small[1]:.1f}")
    verdicts.at_most(
        f"Writes for {LARGE:,} members, against {SMALL}", large[0] / small[0], 10, ".1f"
    )
