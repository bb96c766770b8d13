"""The nodes that one of several controllers holds, and how it steals more.

It plans on all nodes, as its lagging watches show them, and prefers its own. Seats that are not all
on its own are tentative, and get no pods:

    tentative ──► bid for each node ──► all are held, and the seats still fit ──► firm
                       │                              │
                       └── outbid, unanswered, or ────┘ the room has gone: planned again

Promises and the starvation guard's reservations bid in the same way. The stealing is Slurm++'s
(Wang and others, HPDC 2015); precedence and jitter are added to it.
"""

import math
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import chain

from malleo.scheduling.cycle.state import Plan
from malleo.scheduling.model.devices import Device
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.model.progress import Progress
from malleo.scheduling.model.workload import Nomination, Placement, Workload
from malleo.scheduling.partitions.ownership import (
    OWED,
    Bid,
    NodeOwnership,
    Precedence,
    home_of,
    precedence,
    spread,
)
from malleo.scheduling.placement.gang import still_fit
from malleo.scheduling.policies.interface import Policy
from malleo.scheduling.state.cluster import Cluster, Node
from malleo.scheduling.state.ledger import Ledger
from malleo.scheduling.state.transaction import Transaction

PATIENCE_SECONDS = 3
"""For a holder's answer. A node that gave none is left alone for as long again, or up to twice."""
OUTBID_SECONDS = 0.25
AWAY = 2.5
"""What a node's being another's takes from its score: more than packing can make up for."""


@dataclass(frozen=True, slots=True)
class _Attempt:
    since: float
    size_before: int
    size: int


@dataclass(slots=True)
class Moves:
    swaps: dict[str, NodeOwnership] = field(default_factory=dict)
    """By node, what is to replace the title that was last seen."""
    firm: list[Workload] = field(default_factory=list)
    """Those whose pods may now be made."""
    again_at: float = math.inf


class NodeStealing:
    def __init__(self, ledger: Ledger, partitions: int, own: frozenset[int]) -> None:
        self.conflicts = 0
        """Attempts that had to be planned again."""
        self._ledger = ledger
        self._partitions = partitions
        self._own = own
        self._self = min(own)
        self._titles: dict[str, NodeOwnership] = {}
        self._contested: set[str] = set()
        self._arriving: set[str] = set()
        self._swapping: set[str] = set()
        self._paused: dict[str, float] = {}
        self._attempts: dict[Workload, _Attempt] = {}
        self._promises: dict[Workload, tuple[Nomination, float | None]] = {}
        """With the time since which each has lacked a node, or None once it has had them all."""
        self._reserved: dict[Workload, Iterable[str]] = {}
        ledger.governs = self.holds

    @property
    def is_quiet(self) -> bool:
        """Whether only a plan or a title can give `review` anything to do."""
        wants = self._attempts or self._promises or self._reserved
        return not (wants or self._contested or self._paused or self._ledger.barred)

    def title(self, node: str) -> NodeOwnership:
        return self._titles.get(node) or NodeOwnership(home_of(node, self._partitions))

    def holds(self, node: str) -> bool:
        title = self.title(node)
        return title.holder in self._own and not self._rival(title) and node not in self._arriving

    def has_secured(self, workload: Workload) -> bool:
        """Whether it holds every node of the workload's promise."""
        return self._promises.get(workload) == (workload.promise, None)

    def adapt(self, policy: Policy) -> Policy:
        """Each controller likes others' nodes in an order of its own, so that they seldom meet."""

        def score(
            cluster: Cluster, node: Node, shape: PodTemplateInfo, device: Device | None
        ) -> float:
            away = not self.holds(node.name) and AWAY + spread(f"{node.name}/{self._self}")
            return policy.score(cluster, node, shape, device) - away

        adapted = copy(policy)
        adapted.score = score
        if terms := policy.guard:
            allowance = terms.allowance * len(self._own) / self._partitions
            adapted.guard = replace(terms, allowance=allowance, eager=True)
        return adapted

    def see(self, node: str, title: NodeOwnership | None, caught_up: bool = True) -> None:
        """`caught_up` says that the ledger has all the pods that earlier holders put there."""
        self._swapping.discard(node)
        self._titles.pop(node, None)
        if title:
            self._titles[node] = title
        (self._contested.add if title and title.bid else self._contested.discard)(node)
        (self._arriving.discard if caught_up else self._arriving.add)(node)
        self._ledger.cluster.touch(node)

    def swap_failed(self, node: str) -> None:
        self._swapping.discard(node)

    def planned(self, plan: Plan, now: float) -> None:
        """Call it before anything acts on the plan."""
        for workload, seats in plan.granted.items():
            if workload.tentative or not all(map(self.holds, _nodes(seats))):
                workload.tentative = workload.tentative | seats
                attempt = _Attempt(now, plan.changed[workload], workload.target)
                self._attempts.setdefault(workload, attempt)
        for workload in self._ledger.agenda.expectant:
            if workload.promise and self._promises.get(workload, (None,))[0] != workload.promise:
                self._promises[workload] = workload.promise, now
        # A reservation ends as soon as its room is on its way, which is before that room has come.
        self._reserved = plan.reserved | plan.pencilled

    def review(self, now: float) -> Moves:
        moves = Moves()
        self._paused = {node: until for node, until in self._paused.items() if until > now}
        self._review_promises(now)
        for workload in sorted(self._attempts, key=self._precedence, reverse=True):
            if self._review_attempt(workload, now):
                moves.firm.append(workload)
        needs: dict[str, Precedence] = {}
        for rank, nodes in sorted(self._needs(), key=lambda need: need[0], reverse=True):
            needs |= dict.fromkeys(nodes, rank)
        for node in (needs.keys() | self._contested) - self._swapping - self._arriving:
            if (title := self._next_title(node, needs.get(node))) != self.title(node):
                moves.swaps[node] = title
        self._swapping.update(moves.swaps)
        self._bar(needs)
        began = chain(
            (attempt.since for attempt in self._attempts.values()),
            (since for _, since in self._promises.values() if since is not None),
        )
        deadlines = chain((since + PATIENCE_SECONDS for since in began), self._paused.values())
        moves.again_at = min(deadlines, default=math.inf)
        return moves

    def _review_promises(self, now: float) -> None:
        for workload, (promise, since) in list(self._promises.items()):
            nodes = _nodes(promise.seats)
            if workload.promise is not promise:
                del self._promises[workload]
            elif since is None or all(map(self.holds, nodes)):
                self._promises[workload] = promise, None
            elif self._is_lost(workload, nodes, since, now):
                del self._promises[workload]
                self._ledger.break_promise(workload)

    def _review_attempt(self, workload: Workload, now: float) -> bool:
        """Says whether it has succeeded."""
        seats = {m: seat for m, seat in workload.tentative.items() if workload.seats.get(m) is seat}
        held = all(map(self.holds, nodes := _nodes(seats)))
        if not held and not self._is_lost(workload, nodes, self._attempts[workload].since, now):
            return False
        attempt, workload.tentative = self._attempts.pop(workload), {}
        if held and self._still_fit(workload, seats):
            return True
        self.conflicts += held
        for member in seats:
            self._ledger.release(workload, member, None)
        if workload.target == attempt.size > attempt.size_before:
            workload.target = attempt.size_before
            if workload.target:
                workload.settled_at = now - workload.demand.gap
            else:
                workload.progress = Progress()
        return False

    def _is_lost(self, workload: Workload, nodes: set[str], since: float, now: float) -> bool:
        """If so, the nodes that it could not get are left out of plans for a moment."""
        rank = self._precedence(workload)
        lost, pause = [node for node in nodes if self._outbids(node, rank)], OUTBID_SECONDS
        if not lost and since + PATIENCE_SECONDS <= now:
            lost, pause = [node for node in nodes if not self.holds(node)], PATIENCE_SECONDS
        self._paused |= dict.fromkeys(lost, now + pause * (1 + spread(f"{workload.uid}/{now}")))
        self.conflicts += bool(lost)
        return bool(lost)

    def _still_fit(self, workload: Workload, seats: Placement) -> bool:
        cluster = self._ledger.cluster
        beside = (seat for node in _nodes(seats) for seat in cluster.accounts[node].seats)
        with Transaction(cluster) as tx:
            tx.lift([*seats.values(), *(seat for seat in beside if seat.promised)])
            return still_fit(tx, workload.demand, seats)

    def _needs(self) -> Iterator[tuple[Precedence, Iterable[str]]]:
        for workload in self._attempts:
            yield self._precedence(workload), _nodes(workload.tentative)
        for workload, (promise, since) in self._promises.items():
            yield OWED if since is None else self._precedence(workload), _nodes(promise.seats)
        for workload, nodes in self._reserved.items():
            if workload in self._ledger.agenda.guarded:
                yield precedence(workload), nodes

    def _next_title(self, node: str, need: Precedence | None) -> NodeOwnership:
        title = self.title(node)
        is_holder = title.holder in self._own
        if title.bid and self._outbids(node, need):
            gives_way = is_holder and self._ledger.is_settled(node)
            return NodeOwnership(title.bid.partition) if gives_way else title
        if need is None or (is_holder and title.bid is None):
            return NodeOwnership(title.holder)
        return NodeOwnership(title.holder, Bid(need, self._self))

    def _bar(self, needs: dict[str, Precedence]) -> None:
        """Plans leave out a node that another has bid for, unless a waiter could outbid that."""
        agenda, barred = self._ledger.agenda, set(self._paused)
        if self._contested:
            heads = (
                group[0].workload
                for group in chain(agenda.waiting.groups(), agenda.starving.groups())
            )
            best = min(map(precedence, heads), default=None)
            outbid = (node for node in self._contested if self._outbids(node, needs.get(node)))
            barred.update(node for node in outbid if self._outbids(node, best))
        self._ledger.bar(barred)

    def _outbids(self, node: str, rank: Precedence | None) -> bool:
        """Whether another controller's bid does."""
        rival = self._rival(self.title(node))
        return rival is not None and (rank is None or rival.precedence < rank)

    def _rival(self, title: NodeOwnership) -> Bid | None:
        return title.bid if title.bid and title.bid.partition not in self._own else None

    def _precedence(self, workload: Workload) -> Precedence:
        if attempt := self._attempts.get(workload):
            return precedence(workload, 0 < attempt.size_before < attempt.size)
        return precedence(workload, not workload.lacks_members)


def _nodes(seats: Placement) -> set[str]:
    return {seat.node for seat in seats.values() if seat.node}
