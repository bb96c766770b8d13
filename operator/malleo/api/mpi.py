"""ElasticJob: the settings of the MPI runtime."""

from typing import Annotated, Literal

from pydantic import Field

from malleo.api.model import AbsolutePath, Model, PositiveSeconds, rule, validations

DEFAULT_READY_MARKER = "MALLEO READY"
DEFAULT_SIGNAL = "SIGUSR1"

FATAL_SIGNALS = {
    "OpenMPI": ("SIGTERM", "SIGINT", "SIGHUP"),
    "Intel": ("SIGUSR2", "SIGHUP", "SIGALRM"),
    "MPICH": ("SIGUSR2", "SIGHUP", "SIGALRM"),
}
"""The signals at which each implementation's mpirun ends the program, whether or not it saves."""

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
        rule(
            "!(has(self.signalTarget) && has(self.stopFile))",
            "signalTarget",
            "no signal is sent to a program that has a stopFile",
        ),
    )

    ready_marker: Annotated[str, Field(max_length=256, pattern=r"^[^\x00-\x1f]+$")] | None = None
    """Text that the program prints once it can be asked to stop. Default: MALLEO READY."""
    ready_delay_seconds: PositiveSeconds | None = None
    """For a program that prints no marker: how long after its start it can be asked."""
    signal: Literal["SIGUSR1", "SIGUSR2", "SIGTERM", "SIGINT", "SIGHUP", "SIGALRM"] | None = None
    """The signal on which the program saves and stops. Default: SIGUSR1."""
    signal_target: Literal["Launcher", "Ranks"] | None = None
    """Who gets the signal: mpirun in the launcher, or the ranks themselves. Default: Ranks for a
    signal that mpirun takes as an abort, such as SIGTERM with Open MPI, and else Launcher."""
    stop_file: AbsolutePath | None = None
    """A file that is created in the launcher instead, and removed before each start."""
    saved_file: Annotated[str, Field(max_length=1024, pattern=r"^[^\x00-\x1f]+$")] | None = None
    """A path that the program rewrites when it saves. A stop that leaves it unchanged is not a
    save. A relative path starts at the launcher's working directory."""
    exit_codes: list[ExitCode] = Field(default=[75], min_length=1, max_length=16)
    """The exit codes that mean "saved, as asked"."""


class Mpi(Model):
    implementation: Literal["OpenMPI", "Intel", "MPICH"] = "OpenMPI"
    """Which form of host file and which variables mpirun needs."""
    checkpoint: Checkpoint | None = None
    """How the program is asked to save and stop; `{}` takes the defaults. Without this, it is never
    signalled and keeps the size that it starts at."""
