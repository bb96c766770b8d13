"""Waits until workers accept logins, since mpirun and charmrun give up on one that does not."""

import asyncio
import contextlib
from collections.abc import Sequence

from malleo.launcher.journal import Host, Hosts, Journal

RETRY_SECONDS = 0.05
CONNECT_SECONDS = 1
BANNER_SECONDS = 10
MAX_CONNECTIONS = 256
GONE_SECONDS = 0.5
GONE_AFTER_FAILURES = 3


async def wait_for_new_workers(hosts: Hosts, port: int, journal: Journal) -> None:
    known = set(journal.record.hosts or ())
    connections = asyncio.Semaphore(MAX_CONNECTIONS)

    async def wait_for(host: Host) -> None:
        while True:
            async with connections:
                if await _greets(host, port):
                    return
            await asyncio.sleep(RETRY_SECONDS)

    async with asyncio.TaskGroup() as tasks:
        probes = [
            (index, host, tasks.create_task(wait_for(host)))
            for index, host in enumerate(hosts)
            if host not in known
        ]
        for index, host, probe in probes:
            if not probe.done():
                journal.enter("ssh", f"waiting for sshd on worker {index} ({host}, port {port})")
                await probe


async def wait_until_one_is_gone(hosts: Sequence[Host], port: int) -> None:
    """Never returns if there are no hosts."""
    failures = dict.fromkeys(hosts, 0)
    while GONE_AFTER_FAILURES not in failures.values():
        await asyncio.sleep(GONE_SECONDS)
        for host in hosts:
            failures[host] = 0 if await _greets(host, port) else failures[host] + 1


async def _greets(host: Host, port: int) -> bool:
    """An open port is not enough: a service mesh's proxy accepts before sshd listens."""
    with contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        async with asyncio.timeout(CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(str(host), port)
        with contextlib.closing(writer):
            async with asyncio.timeout(BANNER_SECONDS):
                await reader.readuntil(b"SSH-")
            return True
    return False
