"""Chooses the victims that make a preemptor fit: by shrinking if possible, and else by evicting."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations, islice

from malleo.scheduling.model.nodes import Allocation
from malleo.scheduling.model.workload import Phase, Workload, nodes_of
from malleo.scheduling.placement.what_if import WhatIf
from malleo.scheduling.preemption.bisection import first_count, last_working
from malleo.scheduling.preemption.eligibility import VictimRules

Sizes = Mapping[Workload, int]

FIRST_CANDIDATES = 32
"""The search looks at this many candidates first, and at eight times as many each time it fails."""
FEW_VICTIMS = 8
"""More candidates than this are first narrowed to those with pods where the preemptor would go."""
MOST_TRIALS = 300
"""How many sets of victims are tried to find the smallest. Eight candidates make 255 sets."""
MOST_SPARED = 64
"""Of the pods on the preemptor's nodes that a shrink would evict, this many are tried singly."""


@dataclass(frozen=True, slots=True)
class Victims:
    shrinks: Sizes = field(default_factory=dict)
    evictions: Sequence[Workload] = ()
    spared: frozenset[Allocation] = frozenset()
    """Pods above their workload's size in `shrinks` that stay after all."""

    def __bool__(self) -> bool:
        return bool(self.shrinks or self.evictions)

    @property
    def freed(self) -> list[Allocation]:
        shed = (each for each in surplus(self.shrinks) if each not in self.spared)
        return [*shed, *allocations_of(self.evictions)]


def surplus(sizes: Sizes) -> list[Allocation]:
    return [each for victim, size in sizes.items() for each in victim.allocations_above(size)]


def allocations_of(workloads: Iterable[Workload]) -> list[Allocation]:
    return [each for workload in workloads for each in workload.allocations.values()]


@dataclass(slots=True)
class VictimSearch:
    """For a preemptor that does not fit as things are."""

    what_if: WhatIf
    rules: VictimRules
    may_shrink_now: Callable[[Workload], bool]
    _evicting: Victims | None = None

    def is_possible(self) -> bool:
        most = FIRST_CANDIDATES
        while True:
            has_more = self.rules.examine(most)
            if (floors := self._floors_now()) and self.what_if.fits_without(surplus(floors)):
                return True
            if not has_more:
                self._evicting = self._with_evictions()
                return self._evicting is not None
            most *= 8

    def choose(self) -> Victims:
        """After `is_possible` has said so."""
        victims = self._evicting or _choose_shrinks(self.what_if, self._floors_now())
        assert victims is not None
        return _spare_unneeded(self.what_if, victims)

    def _floors_now(self) -> dict[Workload, int]:
        return {w: floor for w, floor in self.rules.floors.items() if self.may_shrink_now(w)}

    def _with_evictions(self) -> Victims | None:
        rules = self.rules
        preemptible = (each for each in rules.preemptible() if not rules.budgets_against([each]))
        if not (candidates := list(islice(preemptible, FIRST_CANDIDATES))):
            return None
        # Nobody is evicted for want of a shrink that only has to wait for a cooldown.
        willing = {w: n for w, n in rules.floors.items() if w.phase is not Phase.REVERTING}
        if (shrunk := self.what_if.without(surplus(willing))).fits():
            return None
        while (evictions := _fewest_evictions(shrunk, rules, candidates)) is None:
            if not (more := list(islice(preemptible, 7 * len(candidates)))):
                return None
            candidates += more
        evicted = self.what_if.without(allocations_of(evictions))
        floors = {w: floor for w, floor in self._floors_now().items() if w not in evictions}
        rest = Victims() if evicted.fits() else _choose_shrinks(evicted, floors)
        return None if rest is None else Victims(rest.shrinks, evictions)


def _choose_shrinks(what_if: WhatIf, floors: Sizes) -> Victims | None:
    """Candidates go down to their floor in order until the preemptor fits. Then each, the last
    first, gets back all that was not needed, which spares jobs on the wrong nodes."""

    def first(count: int) -> dict[Workload, int]:
        return dict(islice(floors.items(), count))

    def largest(victim: Workload) -> int:
        def works(size: int) -> bool:
            return others.fits_without(victim.allocations_above(size))

        others = what_if.without(surplus({w: n for w, n in sizes.items() if w is not victim}))
        options = [size for size in victim.spec.sizes if floors[victim] <= size < victim.size]
        return victim.size if works(victim.size) else last_working(options, works)

    count = first_count(len(floors), lambda count: what_if.fits_without(surplus(first(count))))
    if count is None:
        return None
    sizes = first(count)
    if count > FEW_VICTIMS:
        sizes = {
            w: sizes[w] for w in what_if.useful({w: surplus({w: n}) for w, n in sizes.items()})
        }
    for victim in reversed(list(sizes)):
        sizes[victim] = largest(victim)
    return Victims({victim: size for victim, size in sizes.items() if size < victim.size})


def _spare_unneeded(what_if: WhatIf, victims: Victims) -> Victims:
    """The sizes were chosen as if each victim gave up its last pods, wherever those run."""
    candidates = surplus({w: n for w, n in victims.shrinks.items() if not w.spec.shrinks_in_order})
    if len(candidates) < 2 or not (placement := what_if.without(victims.freed).place()):
        return victims
    nodes = nodes_of(placement)
    elsewhere = [each for each in candidates if each.node not in nodes]
    singly = ([each] for each in candidates if each.node in nodes)
    for more in (elsewhere, *islice(singly, MOST_SPARED)):
        fewer = replace(victims, spared=victims.spared.union(more))
        if more and what_if.fits_without(fewer.freed):
            victims = fewer
    return victims


def _fewest_evictions(
    what_if: WhatIf, rules: VictimRules, candidates: list[Workload]
) -> Sequence[Workload] | None:
    """The victims' highest priority is as low as it can be, and then they are the fewest."""
    for ceiling in sorted({victim.spec.priority for victim in candidates}):
        pool = [victim for victim in candidates if victim.spec.priority <= ceiling]
        if not what_if.fits_without(allocations_of(pool)):
            continue
        if len(pool) > FEW_VICTIMS:
            pool = what_if.useful({victim: allocations_of([victim]) for victim in pool})
        shortfall = what_if.shortfall()
        gains = {victim: what_if.most_gained(victim.allocations.values()) for victim in pool}
        sets = chain.from_iterable(combinations(pool, count + 1) for count in range(len(pool)))
        for victims in islice(sets, MOST_TRIALS):
            if sum(map(gains.__getitem__, victims)) < shortfall:
                continue
            if what_if.fits_without(allocations_of(victims)) and rules.may_evict(victims):
                return victims
        if greedy := _evict_greedily(what_if, rules, pool):
            return greedy
    return None


def _evict_greedily(
    what_if: WhatIf, rules: VictimRules, pool: list[Workload]
) -> list[Workload] | None:
    """Takes victims until the preemptor fits, then puts back each one that was not needed."""
    victims, so_far = list[Workload](), what_if
    for victim in pool:
        if rules.may_evict([*victims, victim]):
            victims.append(victim)
            if (so_far := so_far.without(victim.allocations.values())).fits():
                break
    else:
        return None
    for victim in reversed(victims[:-1]):
        if what_if.fits_without(allocations_of(other for other in victims if other is not victim)):
            victims.remove(victim)
    return victims
