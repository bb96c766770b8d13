"""Amounts of resources."""

from collections.abc import Mapping

from malleo.scheduling.model.devices import GPU, WHOLE, WHOLE_GPU

Amounts = Mapping[str, int]
"""By resource name: millicores of cpu, and whole units (bytes, devices, pods) of the rest."""


def plus(amounts: Amounts, more: Amounts, times: int = 1) -> dict[str, int]:
    total = dict(amounts)
    for resource, amount in more.items():
        total[resource] = total.get(resource, 0) + amount * times
    return total


def as_queue_usage(requests: Amounts) -> Amounts:
    """Queues count whole GPUs and fractions of GPUs under one resource."""
    whole = requests.get(WHOLE_GPU)
    return plus(requests, {GPU: WHOLE * whole}) if whole else requests
