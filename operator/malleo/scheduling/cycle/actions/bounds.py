"""Shrinks the jobs whose owners have lowered their maximum, whatever their cooldown."""

from malleo.scheduling.cycle.state import CycleState


def enforce_bounds(cycle: CycleState) -> None:
    for workload in cycle.changed:
        size = workload.spec.size_within(workload.size) if workload.resizable else 0
        if 0 < size < workload.size:
            cycle.current = workload
            cycle.shrink(workload, size, None)
