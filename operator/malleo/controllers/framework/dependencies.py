"""What all reconcilers share."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field

import aiohttp

from malleo.controllers.cache.cluster_cache import Mirror
from malleo.controllers.framework.set_aside import SetAside
from malleo.controllers.makers import Maker
from malleo.controllers.members import GangKey
from malleo.controllers.options import Disruption
from malleo.controllers.pods.autoscaler_placeholders import Placeholders
from malleo.controllers.pods.binding import Binding
from malleo.controllers.pods.dry_run import DryRuns
from malleo.kube.client import Client
from malleo.kube.events import Recorder
from malleo.runtimes.runtime import Installation
from malleo.scheduling.state.ledger import Ledger


@dataclass(frozen=True)
class Context:
    kube: Client
    http: aiohttp.ClientSession
    events: Recorder
    aside: SetAside
    ledger: Ledger
    mirror: Mirror
    dry_runs: DryRuns
    placeholders: Placeholders
    installation: Installation
    binding: Binding
    disruption: Disruption
    tasks: asyncio.TaskGroup
    ledger_changed: Callable[[], None]
    serves: Callable[[GangKey], bool] = lambda gang: True
    """Whether the gang is this controller's, of several."""
    makers: dict[tuple[str, str], Maker] = field(default_factory=dict)
    """By namespace and UID."""

    def spawn(self, work: Coroutine[None, None, None]) -> None:
        try:
            self.tasks.create_task(work)
        except RuntimeError:  # a timer has outlived the controller
            work.close()
