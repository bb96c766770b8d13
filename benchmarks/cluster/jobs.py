"""The same burst of Indexed Jobs, as gangs by annotation and under kube-scheduler with no gangs."""

from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from statistics import median

from benchmarks.cluster.race import GANGS, NODES, ROUNDS, SIZE, indexed_job, track
from benchmarks.cluster.rig import Rig, cpu_seconds, for_each, spread, timed
from benchmarks.verdicts import Verdicts
from malleo.api.group_annotations import ALL, MIN_MEMBERS

AS_GANG = {"metadata": {"annotations": {MIN_MEMBERS: ALL}}, "schedulerName": "malleo"}


async def run(rig: Rig, verdicts: Verdicts) -> None:
    await rig.add_nodes(NODES, 32, with_kubelet=False)
    rates, writes, cpu = (defaultdict[str, list[float]](list) for _ in range(3))
    for _ in range(ROUNDS):
        for name, pod in ("stock", {}), ("Malleo", AS_GANG):
            async with (
                track(rig) as (stage, tally),
                rig.operator() if pod else nullcontext() as operator,
            ):
                submit = partial(indexed_job, stage, size=SIZE, **pod)
                await tally.until_placed(submit(GANGS), SIZE)  # to warm it up
                before, spent = await rig.quiet(), cpu_seconds(operator) if operator else 0
                burst = for_each(range(GANGS), submit)
                seconds = await timed(tally.until_placed(burst, GANGS * SIZE))
                rates[name].append(GANGS * SIZE / seconds)
                writes[name].append((await rig.quiet() - before).total() / GANGS)
                cpu[name].append(1000 * (cpu_seconds(operator) - spent) / GANGS if operator else 0)
    print("\nPods a second; writes for each Job; the operator's ms of CPU for each")
    for name, each in rates.items():
        print(
            f"      {name:<14}{spread(each):<22}{median(writes[name]):5.1f}{median(cpu[name]):7.1f}"
        )
    ratio = median(rates["Malleo"]) / median(rates["stock"])
    verdicts.at_least("A burst of annotated Jobs, against stock", ratio, 0.8, ".2f")
