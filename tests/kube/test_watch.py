import asyncio
from contextlib import aclosing

import yaml

from malleo.kube import batches
from malleo.kube.client import connect
from malleo.kube.resources import Resource
from malleo.kube.watch import Watch
from tests.api_server import eventually

CONFIG_MAPS = Resource("v1", "configmaps")


def config_map(name):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "labels": {"a": "b"}},
    }


async def test_a_watch_that_has_lost_its_place_lists_again_and_reports_what_it_missed(ns):
    seen = []

    def note(kind):
        def callback(obj):
            seen.append((kind, obj["metadata"]["name"]))
            assert obj["metadata"]["name"] != "bad"

        return callback

    for name in ("bad", "deleted", "replaced"):
        await ns.create(config_map(name))
    here = {"fieldSelector": f"metadata.namespace={ns.name}", "labelSelector": "a=b"}
    watch = Watch(ns.kube, CONFIG_MAPS, note("changed"), note("deleted"), **here)
    task = asyncio.create_task(watch.run())
    await watch.synced.wait()
    task.cancel()
    assert seen == [("changed", "bad"), ("changed", "deleted"), ("changed", "replaced")]

    seen.clear()
    await ns.delete(CONFIG_MAPS, "deleted")
    await ns.delete(CONFIG_MAPS, "replaced")
    await ns.create(config_map("replaced"))
    watch._version = None  # as after a 410
    task = asyncio.create_task(watch.run())
    await eventually(lambda: ("deleted", "deleted") in seen, lambda: f"deletion in {seen}")
    task.cancel()
    assert seen == [
        ("changed", "bad"),
        ("deleted", "replaced"),
        ("changed", "replaced"),
        ("deleted", "deleted"),
    ]


async def test_an_optional_watch_that_is_forbidden_holds_nobody_up(ns, control_plane, tmp_path):
    config = yaml.safe_load(control_plane.kubeconfig.read_text())
    config["users"][0]["user"] = {}
    cluster = config["clusters"][0]["cluster"]
    config["clusters"][0]["cluster"] = {
        "server": cluster["server"],
        "insecure-skip-tls-verify": True,
    }
    (tmp_path / "anonymous").write_text(yaml.safe_dump(config))
    async with connect(tmp_path / "anonymous") as kube:
        refusals = []
        kube.failed = refusals.append
        needed, optional = (
            Watch(kube, CONFIG_MAPS, print, print, optional=each) for each in (False, True)
        )
        tasks = [asyncio.create_task(watch.run()) for watch in (needed, optional)]
        await eventually(lambda: len(refusals) > 3 and optional.synced.is_set(), "refusals")
        for task in tasks:
            task.cancel()
    assert {error.status for error in refusals} == {403} and not needed.synced.is_set()


async def test_a_watch_that_is_cancelled_between_two_events_closes_its_stream(ns, monkeypatch):
    """With no time to a slice, the watch pauses after it has received each event."""
    monkeypatch.setattr(batches, "SLICE_SECONDS", -1)
    streams, stream = [], ns.kube.stream

    async def cancelling(*arguments, **query):
        async with aclosing(stream(*arguments, **query)) as events:
            async for event in events:
                task.cancel()
                yield event

    def open_stream(*arguments, **query):
        streams.append(cancelling(*arguments, **query))
        return streams[-1]

    monkeypatch.setattr(ns.kube, "stream", open_stream)
    watch = Watch(ns.kube, CONFIG_MAPS, print, print, ns.name)
    task = asyncio.create_task(watch.run())
    await watch.synced.wait()
    await ns.create(config_map("news"))
    await asyncio.wait([task])
    assert [each.ag_frame for each in streams] == [None]
