"""Says why a workload waits."""

from collections.abc import Iterable
from dataclasses import replace

from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.model.workload import Nomination, PendingReason, Reason, Workload
from malleo.scheduling.placement.gang import PlacementFailure, is_plain, place
from malleo.scheduling.placement.node_index import Score, room_for
from malleo.scheduling.preemption.search import INNER_CIRCLE, Prospects
from malleo.scheduling.preemption.victims import seats_of, surplus
from malleo.scheduling.state.cluster import Allocation
from malleo.scheduling.state.ledger import Ledger
from malleo.scheduling.state.transaction import Transaction

MOST_NAMES = 3

FOR_HOLDER = PendingReason(
    Reason.WAITING_FOR_ROOM, "waiting for a holder pod to get a GPU to share"
)
FOR_TITLES = PendingReason(
    Reason.WAITING_FOR_ROOM, "waiting for nodes that another partition holds"
)


def never_fits(ledger: Ledger, workload: Workload, score: Score) -> PendingReason | None:
    if workload.target:
        return None
    demand = workload.demand.with_shapes(_alone)
    topology = demand.topology
    if topology and topology.required and not topology.is_known(ledger.empty_cluster):
        return PendingReason(
            Reason.NEVER_FITS, f"no node has the label {topology.key} of topology.required"
        )
    (shape, members), *others = workload.demand.at_minimum
    plain = not others and is_plain(ledger.empty_cluster, workload.demand, shape)
    if plain and room_for(ledger.empty_cluster, shape).total >= len(members):
        return None
    with Transaction(ledger.empty_cluster) as tx:
        outcome = place(tx, demand, workload.missing(demand.minimum), score)
    if isinstance(outcome, PlacementFailure):
        numbers = _numbers(workload, outcome)
        return PendingReason(Reason.NEVER_FITS, f"even with the cluster empty, it {numbers}")
    return None


def diagnose(
    prospects: Prospects,
    workload: Workload,
    shortfall: PlacementFailure,
    promised: list[Allocation],
) -> PendingReason:
    """For a workload that nothing can be done for now."""
    ledger, size = prospects.ledger, workload.required_size
    with Transaction(ledger.cluster) as tx:
        tx.lift(ledger.leaving)
        if promised and prospects.fits(workload, size, promised):
            names = listed(other.name for other in ledger.agenda.expectant)
            return PendingReason(
                Reason.RESERVED_FOR_OTHER, f"the room that it needs is held for {names}"
            )
        message = _numbers(workload, shortfall)
        claim = prospects.claim(workload, size, INNER_CIRCLE)
        resting = listed(other.name for other in claim.floors if other.gap_end > prospects.now)
        budgets = listed(claim.budgets_against(claim.preemptible))
        takeable = [*surplus(claim.floors), *seats_of(claim.preemptible)]
        if (resting or budgets) and prospects.fits(workload, size, takeable):
            if budgets:
                message += f"; the PodDisruptionBudget {budgets} limits evictions"
            if resting:
                message += f"; room can be made after the rescale gap of {resting}"
    if workload in ledger.agenda.guarded:
        message += "; it has waited long, so room is held for it as other work ends"
    return PendingReason(
        Reason.QUOTA_EXCEEDED if shortfall.quota else Reason.INSUFFICIENT_RESOURCES, message
    )


def behind(holders: Iterable[Workload]) -> PendingReason:
    return PendingReason(
        Reason.RESERVED_FOR_OTHER,
        f"the room that it needs is held for {listed(holder.name for holder in holders)}, which "
        "has waited long; it may pass if expectedRuntimeSeconds shows that it will end in time",
    )


def for_room(promise: Nomination) -> PendingReason:
    ways = (("shrinking", promise.shrunk), ("evicting", promise.evicted))
    if how := " and ".join(f"{way} {listed(names)}" for way, names in ways if names):
        return PendingReason(Reason.WAITING_FOR_ROOM, f"room is being freed by {how}")
    return PendingReason(Reason.WAITING_FOR_ROOM, "waiting for pods that are leaving")


def listed(names: Iterable[str]) -> str:
    ordered = sorted(set(names))
    rest = len(ordered) - MOST_NAMES
    return ", ".join(ordered[:MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")


def _alone(shape: PodTemplateInfo) -> PodTemplateInfo:
    """Without the rules that other pods, which an empty cluster lacks, could satisfy."""
    return replace(shape, affinity=(), spread=())


def _numbers(workload: Workload, shortfall: PlacementFailure) -> str:
    if shortfall.member < 0:
        return f"has no room for its launcher: {shortfall.cause}"
    needed = sum(member >= 0 for member in workload.missing(workload.required_size))
    more = " more" if workload.target or workload.demand.replaces else ""
    noun = ("pod" if workload.demand.each else "worker") + ("" if needed == 1 else "s")
    fit = "fits" if shortfall.workers == 1 else "fit"
    return f"needs {needed}{more} {noun}, {shortfall.workers} {fit}: {shortfall.cause}"
