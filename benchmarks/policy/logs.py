"""The KTH and Google logs. The starving jobs are the 1% that wait longest under `greedy`."""

import gc
import heapq
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from benchmarks.verdicts import Verdicts
from malleo.scheduling.policies.default import Default
from malleo.simulation.comparison import Comparison
from malleo.simulation.contenders import Contender, contenders
from malleo.simulation.jobs import Trace
from malleo.simulation.plots import draw
from malleo.simulation.replay import Run, replay
from malleo.simulation.traces import formats, google
from malleo.simulation.traces.lines import read_lines

UNRESERVED = "default, no reservations"
LOADS = (0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class Waits:
    runs: Sequence[Run]
    seconds: float

    @classmethod
    def of(cls, trace: Trace, policy: str) -> "Waits":
        unreserved = Default()
        unreserved.reservations = None
        contender = (contenders() | {UNRESERVED: Contender(unreserved)})[policy]
        gc.freeze()  # earlier passes' results are not this one's to collect
        began = time.process_time()
        return cls(replay(trace, contender), time.process_time() - began)

    @property
    def mean(self) -> float:
        return fmean(run.wait for run in self.runs)

    @property
    def longest(self) -> float:
        return max(run.wait for run in self.runs)

    @property
    def completion(self) -> float:
        return fmean(run.end - run.job.submit for run in self.runs)

    @property
    def starving(self) -> set[int]:
        positions = range(len(self.runs))
        return set(heapq.nlargest(len(positions) // 100, positions, lambda i: self.runs[i].wait))

    def among(self, positions: set[int]) -> float:
        return fmean(self.runs[position].wait for position in positions)


def kth(verdicts: Verdicts, path: Path, images: Path) -> None:
    rigid = formats.read([path])
    assert isinstance(rigid, Trace)
    traces = {
        "": rigid,
        "no estimates": rigid.without_estimates(),
        "elastic": rigid.made_elastic(0.5),
    }
    print(f"\nKTH, {len(rigid.jobs):,} jobs: mean, starving and longest wait, completion, CPU time")
    found: dict[tuple[str, str], Waits] = {}
    for form, policies in {
        "": ("greedy", "fcfs", "easy", UNRESERVED, "default"),
        "no estimates": ("default",),
        "elastic": ("greedy", UNRESERVED, "default"),
    }.items():
        for policy in policies:
            each = found[form, policy] = Waits.of(traces[form], policy)
            starving = found["", "greedy"].starving
            figures = each.mean, each.among(starving), each.longest, each.completion, each.seconds
            print(f"      {form:<13}{policy:<18}", *(f"{f:9,.0f} s" for f in figures), flush=True)

    greedy, easy = found["", "greedy"], found["", "easy"]
    logged, blind, elastic = (found[form, "default"] for form in traces)
    starved = greedy.among(starving)
    for what, value, bound in (
        ("easy's mean wait, as a part off 6,800 s", abs(easy.mean / 6800 - 1), 0.05),
        ("As logged, against greedy: starving", logged.among(starving) / starved, 0.4),
        ("As logged, against greedy: all", logged.mean / greedy.mean, 1),
        ("No estimates, against greedy: longest", blind.longest / greedy.longest, 0.5),
        ("No estimates, against greedy: all", blind.mean / greedy.mean, 1.3),
        ("Elastic, against easy: wait", elastic.mean / easy.mean, 0.45),
        ("Elastic, against easy: completion", elastic.completion / easy.completion, 0.75),
        ("Elastic, against rigid greedy: starving", elastic.among(starving) / starved, 0.2),
    ):
        verdicts.at_most(what, value, bound)
    slowest = max(each.seconds for each in found.values())
    verdicts.at_most("The slowest pass, in seconds", slowest, 30, ".1f")
    verdicts.at_most("Ten times the jobs, in time", _tenfold(rigid), 12, ".1f")
    shown = {"greedy": greedy, "easy": easy, "default": logged, "default, elastic": elastic}
    draw(Comparison([rigid], {name: [w.runs] for name, w in shown.items()}), images / "kth.png")


def _tenfold(trace: Trace) -> float:
    """Its first tenth, against ten of those in a row."""
    part = trace.jobs[: len(trace.jobs) // 10]
    period = part[-1].submit
    tiled = [replace(job, submit=job.submit + n * period) for n in range(10) for job in part]
    once = fmean(Waits.of(replace(trace, jobs=part), "default").seconds for _ in range(3))
    return Waits.of(replace(trace, jobs=tiled), "default").seconds / once


def google_gangs(paths: Sequence[Path]) -> None:
    log = google.read(line for path in paths for line in read_lines(path))
    print("\nGoogle, jobs as gangs: mean wait of the starving jobs, and of the others")
    for load in LOADS:
        trace = log.trace(10**6)
        for _ in range(5):  # a smaller cluster has to skip its widest jobs
            work = sum(job.slots * job.seconds for job in trace.jobs)
            trace = log.trace(round(work / (trace.jobs[-1].submit - trace.jobs[0].submit) / load))
        found = {policy: Waits.of(trace, policy) for policy in ("greedy", UNRESERVED, "default")}
        starving = found["greedy"].starving
        others = set(range(len(trace.jobs))) - starving
        cells = (
            f"{p} {w.among(starving):,.0f} s, {w.among(others):,.1f} s" for p, w in found.items()
        )
        print(
            f"      {load:.0%}, {len(trace.jobs):,} jobs, {trace.slots:,} slots:", "; ".join(cells)
        )
