"""A job whose program has shown that it cannot rescale or save, whatever its spec says."""

from malleo.api.jobstatus import JobStatus
from malleo.api.objects import Json
from malleo.runtimes.runtime import Runtime


class _Rigid:
    """Its pods are the same as before, but it is never asked anything."""

    elastic = False
    saves = False

    def __init__(self, runtime: Runtime) -> None:
        self.job = runtime.job
        self.installation = runtime.installation
        self._runtime = runtime

    def pod(self, member: int, size: int) -> Json:
        return self._runtime.pod(member, size)

    def companions(self) -> list[Json]:
        return self._runtime.companions()


def as_proven(runtime: Runtime, status: JobStatus) -> Runtime:
    return runtime if status.rescalable else _Rigid(runtime)
