"""MPI: the program saves and stops, and the user's command is started again at the new size."""

from dataclasses import dataclass

from malleo.api import mpi
from malleo.api.objects import Json
from malleo.runtimes import launched, ssh
from malleo.runtimes.job import LAUNCHER, Job, set_variables
from malleo.runtimes.protocol import HOSTFILE, SSH_CONFIG, MpiSettings, StopSettings
from malleo.runtimes.runtime import Installation

_SSH_OPTIONS = f"-F {SSH_CONFIG}"

VARIABLES = {
    "OpenMPI": {
        "OMPI_MCA_orte_default_hostfile": HOSTFILE,
        "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
        "OMPI_MCA_plm_rsh_args": _SSH_OPTIONS,
        # Open MPI 5 launches through PRRTE.
        "PRTE_MCA_prte_default_hostfile": HOSTFILE,
        "PRTE_MCA_plm_ssh_args": _SSH_OPTIONS,
    },
    "Intel": {
        "I_MPI_HYDRA_HOST_FILE": HOSTFILE,
        "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": _SSH_OPTIONS,
    },
    "MPICH": {"HYDRA_HOST_FILE": HOSTFILE, "HYDRA_LAUNCH_EXTRA_ARGS": _SSH_OPTIONS},
}


@dataclass
class Mpi:
    job: Job
    installation: Installation

    @property
    def elastic(self) -> bool:
        return self.saves and self.job.spec.rescale != "Never"

    @property
    def saves(self) -> bool:
        return self._spec.checkpoint is not None

    def pod(self, member: int, size: int) -> Json:
        program = MpiSettings(implementation=self._spec.implementation, stop=self._stop())
        pod = launched.pod(self.job, self.installation, member, program)
        ssh.search_job_domain(self.job, pod, self.installation.cluster_domain)
        variables = {"K_MPI_JOB_ROLE": "launcher" if member == LAUNCHER else "worker"}
        if member == LAUNCHER:
            variables |= VARIABLES[self._spec.implementation]
            if self.saves:
                launched.supervise(pod)
            else:
                variables["MALLEO_SLOTS"] = str(size * self.job.spec.slots_per_worker)
        set_variables(pod.main, variables)
        return pod.to_json()

    def companions(self) -> list[Json]:
        return [self.job.service(), launched.secret(self.job, self.installation)]

    @property
    def _spec(self) -> mpi.Mpi:
        return self.job.spec.mpi or mpi.Mpi()

    def _stop(self) -> StopSettings | None:
        if (checkpoint := self._spec.checkpoint) is None:
            return None
        delay, stop_file = checkpoint.ready_delay_seconds, checkpoint.stop_file
        marker = checkpoint.ready_marker or mpi.DEFAULT_READY_MARKER
        return StopSettings(
            ready_marker=None if delay else marker,
            ready_delay_seconds=delay or 0,
            signal=None if stop_file else checkpoint.signal or mpi.DEFAULT_SIGNAL,
            stop_file=stop_file,
            exit_codes=tuple(checkpoint.exit_codes),
        )
