"""Removes what only a running operator would ever remove. A new operator recreates it all."""

from collections.abc import Callable

from malleo.api.objects import JOB_UID_LABEL, PLACEHOLDER_LABEL, Json, owner_of
from malleo.controllers.partitions.membership import RECORD_LABEL, is_partitions_lease
from malleo.controllers.translate.pod_view import is_placeholder
from malleo.kube.client import Client, connect
from malleo.kube.resources import BUDGETS, LEASES, PODS, Resource
from malleo.kube.watch import list_pages


async def release_all(namespace: str) -> int:
    async with connect() as kube:
        return (
            await _remove(kube, BUDGETS, None, JOB_UID_LABEL, lambda b: owner_of(b, "ElasticJob"))
            + await _remove(kube, PODS, None, PLACEHOLDER_LABEL, is_placeholder)
            + await _remove(kube, LEASES, namespace, RECORD_LABEL, bool)
            + await _remove(kube, LEASES, namespace, "", is_partitions_lease)
        )


async def _remove(
    kube: Client,
    resource: Resource,
    namespace: str | None,
    label: str,
    is_ours: Callable[[Json], object],
) -> int:
    pages = list_pages(kube, resource, namespace, labelSelector=label)
    found = [obj["metadata"] async for page in pages for obj in page["items"] if is_ours(obj)]
    for meta in found:
        await kube.delete(resource, meta["namespace"], meta["name"], meta["uid"])
    return len(found)
