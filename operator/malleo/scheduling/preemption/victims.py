"""The one order of remedies: room that is free, then shrinking, then evicting."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations, islice

from malleo.scheduling.model.workload import Workload
from malleo.scheduling.preemption.eligibility import VictimRules
from malleo.scheduling.state.cluster import Allocation, Cluster
from malleo.scheduling.state.transaction import Transaction

Sizes = Mapping[Workload, int]
Fits = Callable[[Iterable[Allocation]], bool]
"""Whether the newcomer fits once those seats are free."""

MOST_TRIALS = 300
"""Sets of victims that are tried in the search for the smallest. Eight candidates make 255."""


@dataclass(frozen=True, slots=True)
class Victims:
    shrinks: Sizes = field(default_factory=dict)
    evictions: Sequence[Workload] = ()

    @property
    def freed(self) -> list[Allocation]:
        return [*surplus(self.shrinks), *seats_of(self.evictions)]


def has_remedy(cluster: Cluster, claim: VictimRules, fits: Fits, now: float) -> bool:
    if claim.preemptible:
        return find_remedy(cluster, claim, fits, now) is not None
    return fits(surplus(_rested(claim, now)))


def find_remedy(cluster: Cluster, claim: VictimRules, fits: Fits, now: float) -> Victims | None:
    """For a newcomer that does not fit as things are."""
    rested = _rested(claim, now)
    if (shrinks := _choose_shrinks(rested, fits)) is not None:
        return Victims(shrinks)
    if not claim.preemptible:
        return None

    # Nobody is evicted for want of a shrink that only has to wait for its gap.
    with Transaction(cluster) as tx:
        tx.lift(surplus({w: floor for w, floor in claim.floors.items() if not w.reverting}))
        evictions = None if fits(()) else _choose_evictions(claim, fits)
    if evictions is None:
        return None
    with Transaction(cluster) as tx:
        tx.lift(seats_of(evictions))
        rested = {victim: floor for victim, floor in rested.items() if victim not in evictions}
        shrinks = {} if fits(()) else _choose_shrinks(rested, fits)
    return None if shrinks is None else Victims(shrinks, evictions)


def surplus(sizes: Sizes) -> list[Allocation]:
    return [seat for victim, size in sizes.items() for seat in victim.seats_above(size)]


def seats_of(victims: Iterable[Workload]) -> list[Allocation]:
    return [seat for victim in victims for seat in victim.seats.values()]


def last(options: Sequence[int], works: Callable[[int], bool]) -> int:
    """Bisects for the last option that works, given that the first does.

    With affinities, more room can be worse. The answer is still one that was seen to work.
    """
    low, high = 0, len(options) - 1
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if works(options[middle]) else (low, middle - 1)
    return options[low]


def first(most: int, works: Callable[[int], bool]) -> int | None:
    """The least count from 1 that works. It tries the small ones first, which cost less."""
    failed, count = 0, 1
    while failed < most:
        if works(count):
            return last(range(count, failed, -1), works)
        failed, count = count, min(most, 2 * count)
    return None


def _rested(claim: VictimRules, now: float) -> dict[Workload, int]:
    return {victim: floor for victim, floor in claim.floors.items() if victim.may_shrink_at(now)}


def _choose_shrinks(floors: Sizes, fits: Fits) -> Sizes | None:
    """Candidates go to their floor in order until the newcomer fits. Then each, the last first,
    gets back all that was not needed, which spares a job whose workers are on the wrong nodes."""

    def foremost(count: int) -> dict[Workload, int]:
        return dict(islice(floors.items(), count))

    def largest(victim: Workload) -> int:
        if fits(surplus({**sizes, victim: victim.target})):
            return victim.target
        options = [size for size in victim.demand.sizes if floors[victim] <= size < victim.target]
        return last(options, lambda size: fits(surplus({**sizes, victim: size})))

    if (count := first(len(floors), lambda count: fits(surplus(foremost(count))))) is None:
        return None
    sizes = foremost(count)
    for victim in reversed(list(sizes)):
        sizes[victim] = largest(victim)
    return {victim: size for victim, size in sizes.items() if size < victim.target}


def _choose_evictions(claim: VictimRules, fits: Fits) -> Sequence[Workload] | None:
    """The highest priority among them is as low as it can be, and then they are the fewest."""
    candidates = [victim for victim in claim.preemptible if claim.may_evict([victim])]
    for ceiling in sorted({victim.demand.priority for victim in candidates}):
        pool = [victim for victim in candidates if victim.demand.priority <= ceiling]
        if not fits(seats_of(pool)):
            continue
        sets = chain.from_iterable(combinations(pool, count + 1) for count in range(len(pool)))
        for victims in islice(sets, MOST_TRIALS):
            if claim.may_evict(victims) and fits(seats_of(victims)):
                return victims
        if greedy := _evict_greedily(pool, claim, fits):
            return greedy
    return None


def _evict_greedily(pool: list[Workload], claim: VictimRules, fits: Fits) -> list[Workload] | None:
    """Takes victims until the newcomer fits, then puts back each one that was not needed."""
    victims: list[Workload] = []
    for victim in pool:
        if claim.may_evict([*victims, victim]):
            victims.append(victim)
            if fits(seats_of(victims)):
                break
    else:
        return None
    for victim in reversed(victims[:-1]):
        if fits(seats_of(other for other in victims if other is not victim)):
            victims.remove(victim)
    return victims
