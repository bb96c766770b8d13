"""The nodes that one of several controllers owns, and how it steals more.

A controller plans on all nodes, as its lagging watches show them, and prefers its own. A grant that
is not wholly on its own nodes is tentative, and gets no pods:

    tentative ──► bid for each node ──► all are owned, and the pods still fit ──► confirmed
                       │                              │
                       └── outbid, unanswered, or ────┘ the capacity has gone: planned again

Nominations and reservations bid in the same way. The stealing is Slurm++'s (Wang and others,
HPDC 2015), with precedence and jitter added.
"""

import math
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import chain

from malleo.scheduling.cycle.decisions import Plan
from malleo.scheduling.cycle.plan import ACTIONS, Action, Planner
from malleo.scheduling.model.devices import Device
from malleo.scheduling.model.nodes import Node
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.model.workload import Nomination, Placement, Workload, nodes_of
from malleo.scheduling.partitions.ownership import (
    NOMINATED,
    Bid,
    NodeOwnership,
    Precedence,
    home_of,
    precedence,
    stable_fraction,
)
from malleo.scheduling.placement.node_index import NodeIndex, NodeScore
from malleo.scheduling.policies.interface import Policy
from malleo.scheduling.state.changes import NodeStateChanged
from malleo.scheduling.state.ledger import Ledger

PATIENCE_SECONDS = 3
"""How long an owner has to answer a bid. If it does not, its node is avoided for as long again."""
OUTBID_SECONDS = 0.25
FOREIGN_PENALTY = 2.5
"""Taken from the score of another partition's node. Packing cannot make up for that much."""


@dataclass(frozen=True, slots=True)
class _Attempt:
    since: float
    size_before: int
    size: int


@dataclass(slots=True)
class Moves:
    swaps: dict[str, NodeOwnership] = field(default_factory=dict)
    """By node, what is to replace the ownership that was last seen."""
    confirmed: list[Workload] = field(default_factory=list)
    """The workloads whose pods may now be created."""
    again_at: float = math.inf


class NodeStealing:
    def __init__(
        self,
        ledger: Ledger,
        policy: Policy,
        partitions: int,
        own: frozenset[int],
        actions: Iterable[Action] = ACTIONS,
    ) -> None:
        self.conflicts = 0
        """How many attempts had to be planned again."""
        self._ledger = ledger
        self._partitions = partitions
        self._own = own
        self._self = min(own)
        self._ownerships: dict[str, NodeOwnership] = {}
        self._contested: set[str] = set()
        self._arriving: set[str] = set()
        """Nodes whose earlier owners' pods the watch has yet to show."""
        self._swapping: set[str] = set()
        self._avoided: dict[str, float] = {}
        self._attempts: dict[Workload, _Attempt] = {}
        self._nominations: dict[Workload, tuple[Nomination, float | None]] = {}
        """With the time since which each has lacked a node, or None once it has had them all."""
        self._reserved: dict[Workload, Iterable[str]] = {}
        ledger.owns = self.owns
        self.planner = Planner(ledger, self._adapt(policy), actions)
        """The planner that this controller has to use, which prefers the partition's own nodes."""

    @property
    def is_quiet(self) -> bool:
        """Whether only a plan or a change of ownership can give `review` anything to do."""
        wants = self._attempts or self._nominations or self._reserved
        return not (wants or self._contested or self._avoided or self._ledger.excluded_nodes)

    def ownership(self, node: str) -> NodeOwnership:
        return self._ownerships.get(node) or NodeOwnership(home_of(node, self._partitions))

    def owns(self, node: str) -> bool:
        current = self.ownership(node)
        return (
            current.owner in self._own and not self._rival(current) and node not in self._arriving
        )

    def has_secured(self, workload: Workload) -> bool:
        """Whether this partition owns every node of the workload's nomination."""
        return self._nominations.get(workload) == (workload.nomination, None)

    def observe(self, node: str, ownership: NodeOwnership | None, caught_up: bool = True) -> None:
        """`caught_up` says that the ledger has all the pods that earlier owners put on the node."""
        self._swapping.discard(node)
        self._ownerships.pop(node, None)
        if ownership:
            self._ownerships[node] = ownership
        (self._contested.add if ownership and ownership.bid else self._contested.discard)(node)
        (self._arriving.discard if caught_up else self._arriving.add)(node)
        self._ledger.changes.emit(NodeStateChanged(node))

    def swap_failed(self, node: str) -> None:
        self._swapping.discard(node)

    def planned(self, plan: Plan, now: float) -> None:
        """Must be called before anything acts on the plan."""
        for workload, placement in plan.granted.items():
            if workload.tentative or not all(map(self.owns, nodes_of(placement))):
                self._ledger.set_tentative(workload, {**workload.tentative, **placement})
                attempt = _Attempt(now, plan.changed[workload], workload.size)
                self._attempts.setdefault(workload, attempt)
        for workload in self.planner.queues.nominated:
            known = self._nominations.get(workload, (None,))[0]
            if workload.nomination and workload.nomination != known:
                self._nominations[workload] = workload.nomination, now
        # A reservation ends as soon as its capacity is on its way, which is before that has come.
        self._reserved = plan.reserved | plan.provisional

    def review(self, now: float) -> Moves:
        moves = Moves()
        self._avoided = {node: until for node, until in self._avoided.items() if until > now}
        self._review_nominations(now)
        for workload in sorted(self._attempts, key=self._precedence, reverse=True):
            if self._review_attempt(workload, now):
                moves.confirmed.append(workload)
        needs: dict[str, Precedence] = {}
        for rank, nodes in sorted(self._needs(), key=lambda need: need[0], reverse=True):
            needs |= dict.fromkeys(nodes, rank)
        for node in (needs.keys() | self._contested) - self._swapping - self._arriving:
            if (wanted := self._next_ownership(node, needs.get(node))) != self.ownership(node):
                moves.swaps[node] = wanted
        self._swapping.update(moves.swaps)
        self._exclude_lost_nodes(needs)
        began = chain(
            (attempt.since for attempt in self._attempts.values()),
            (since for _, since in self._nominations.values() if since is not None),
        )
        deadlines = chain((since + PATIENCE_SECONDS for since in began), self._avoided.values())
        moves.again_at = min(deadlines, default=math.inf)
        return moves

    def _adapt(self, policy: Policy) -> Policy:
        """Each controller ranks others' nodes in its own order, so that they seldom collide."""

        def score(index: NodeIndex, template: PodTemplateInfo) -> NodeScore:
            usual = policy.score(index, template)

            def with_penalty(node: Node, device: Device | None) -> float:
                merit = usual(node, device) if usual else 0
                if self.owns(node.name):
                    return merit
                return merit - FOREIGN_PENALTY - stable_fraction(f"{node.name}/{self._self}")

            return with_penalty

        adapted = copy(policy)
        if self._partitions > 1:
            adapted.score = score
        if self._partitions > 1 and (terms := policy.reservations):
            allowance = terms.allowance * len(self._own) / self._partitions
            adapted.reservations = replace(terms, allowance=allowance, eager=True)
        return adapted

    def _review_nominations(self, now: float) -> None:
        for workload, (nomination, since) in list(self._nominations.items()):
            nodes = nodes_of(nomination.placement)
            if workload.nomination is not nomination:
                del self._nominations[workload]
            elif since is None or all(map(self.owns, nodes)):
                self._nominations[workload] = nomination, None
            elif self._give_up_if_lost(workload, nodes, since, now):
                del self._nominations[workload]
                self._ledger.cancel_nomination(workload)

    def _review_attempt(self, workload: Workload, now: float) -> bool:
        """Returns whether the attempt has succeeded."""
        ledger, tentative = self._ledger, set(workload.tentative.values())
        placement = {pod: each for pod, each in workload.allocations.items() if each in tentative}
        owned = all(map(self.owns, nodes := nodes_of(placement)))
        since = self._attempts[workload].since
        if not owned and not self._give_up_if_lost(workload, nodes, since, now):
            return False
        attempt = self._attempts.pop(workload)
        ledger.set_tentative(workload, {})
        if ledger.workloads.get(workload.uid) is not workload:
            return False
        if owned and self._still_fit(workload, placement):
            return True
        self.conflicts += owned
        ledger.release(workload, placement, None)
        if workload.size == attempt.size > attempt.size_before:
            ledger.undo_grant(workload, attempt.size_before, now)
        return False

    def _give_up_if_lost(
        self, workload: Workload, nodes: set[str], since: float, now: float
    ) -> bool:
        """If the workload cannot get some nodes, plans avoid those for a moment."""
        rank = self._precedence(workload)
        lost, pause = [node for node in nodes if self._is_outbid(node, rank)], OUTBID_SECONDS
        if not lost and since + PATIENCE_SECONDS <= now:
            lost, pause = [node for node in nodes if not self.owns(node)], PATIENCE_SECONDS
        until = now + pause * (1 + stable_fraction(f"{workload.uid}/{now}"))
        self._avoided |= dict.fromkeys(lost, until)
        self.conflicts += bool(lost)
        return bool(lost)

    def _still_fit(self, workload: Workload, placement: Placement) -> bool:
        accounts = self._ledger.cluster.accounts
        beside = (each for node in nodes_of(placement) for each in accounts[node].allocations)
        without = [*placement.values(), *(each for each in beside if each.is_nominated)]
        return self.planner.placer.still_fit(workload, placement, without)

    def _needs(self) -> Iterator[tuple[Precedence, Iterable[str]]]:
        for workload in self._attempts:
            yield self._precedence(workload), nodes_of(workload.tentative)
        for workload, (nomination, since) in self._nominations.items():
            rank = NOMINATED if since is None else self._precedence(workload)
            yield rank, nodes_of(nomination.placement)
        for workload, nodes in self._reserved.items():
            if workload in self.planner.queues.reservations.since:
                yield precedence(workload), nodes

    def _next_ownership(self, node: str, need: Precedence | None) -> NodeOwnership:
        current = self.ownership(node)
        is_owner = current.owner in self._own
        if current.bid and self._is_outbid(node, need):
            gives_way = is_owner and self._ledger.is_settled(node)
            return NodeOwnership(current.bid.partition) if gives_way else current
        if need is None or (is_owner and current.bid is None):
            return NodeOwnership(current.owner)
        return NodeOwnership(current.owner, Bid(need, self._self))

    def _exclude_lost_nodes(self, needs: dict[str, Precedence]) -> None:
        """Plans leave out nodes that others have bid for, unless work here could outbid them."""
        pending, excluded = self.planner.queues.pending, set(self._avoided)
        outbid = [node for node in self._contested if self._is_outbid(node, needs.get(node))]
        if outbid:
            highest = pending.levels[max(pending.levels)].values() if pending else ()
            best = min((precedence(e.workload) for each in highest for e in each), default=None)
            excluded.update(node for node in outbid if self._is_outbid(node, best))
        self._ledger.exclude_nodes(excluded)

    def _is_outbid(self, node: str, rank: Precedence | None) -> bool:
        rival = self._rival(self.ownership(node))
        return rival is not None and (rank is None or rival.precedence < rank)

    def _rival(self, ownership: NodeOwnership) -> Bid | None:
        bid = ownership.bid
        return bid if bid and bid.partition not in self._own else None

    def _precedence(self, workload: Workload) -> Precedence:
        if attempt := self._attempts.get(workload):
            return precedence(workload, 0 < attempt.size_before < attempt.size)
        return precedence(workload, not workload.lacks_pods)
