"""ElasticJob: the settings of the MPI runtime."""

from typing import Annotated, Literal

from pydantic import Field

from malleo.api.model import AbsolutePath, Model, PositiveSeconds, rule, validations

DEFAULT_READY_MARKER = "MALLEO READY"
DEFAULT_SIGNAL = "SIGUSR1"

ExitCode = Annotated[int, Field(ge=0, le=255)]


class Checkpoint(Model):
    model_config = validations(
        rule(
            "!(has(self.readyMarker) && has(self.readyDelaySeconds))",
            "readyDelaySeconds",
            "set readyMarker or readyDelaySeconds, not both",
        ),
        rule(
            "!(has(self.signal) && has(self.stopFile))",
            "stopFile",
            "set signal or stopFile, not both",
        ),
    )

    ready_marker: Annotated[str, Field(max_length=256, pattern=r"^[^\x00-\x1f]+$")] | None = None
    """Text that the program prints once it can be asked to stop. Default: MALLEO READY."""
    ready_delay_seconds: PositiveSeconds | None = None
    """For a program that prints no marker: how long after its start it can be asked."""
    signal: Literal["SIGUSR1", "SIGUSR2", "SIGTERM", "SIGINT", "SIGHUP", "SIGALRM"] | None = None
    """The signal that mpirun gets. Default: SIGUSR1."""
    stop_file: AbsolutePath | None = None
    """A file that is created in the launcher instead, and removed before each start."""
    exit_codes: list[ExitCode] = Field(default=[75], min_length=1, max_length=16)
    """The exit codes that mean "saved, as asked"."""


class Mpi(Model):
    implementation: Literal["OpenMPI", "Intel", "MPICH"] = "OpenMPI"
    """Which form of host file and which variables mpirun needs."""
    checkpoint: Checkpoint | None = None
    """How the program is asked to save and stop; `{}` takes the defaults. Without this, it is never
    signalled and keeps the size that it starts at."""
