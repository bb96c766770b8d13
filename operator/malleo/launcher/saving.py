"""What shows that an MPI program has saved, and the words for a stop that has gone wrong."""

import signal

from malleo.runtimes.protocol import StopSettings

_CRASHES = (signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV)


def exit_codes(implementation: str, stop: StopSettings) -> tuple[int, ...]:
    """When ranks exit with a code, Intel's mpiexec often reports 255 or dies of SIGPIPE."""
    own = (255, 128 + signal.SIGPIPE) if implementation == "Intel" else ()
    return (*stop.exit_codes, *own)


def crash_texts(implementation: str, stop: StopSettings) -> list[str]:
    """What mpirun prints when a signal has killed a rank, which an exit code need not show.

    Hydra also reports the SIGKILL that it sends itself once the first rank has exited.
    """
    if implementation == "OpenMPI":
        return ["noticed that process rank"]
    numbers = [*_CRASHES, signal.Signals[stop.signal]] if stop.signal else _CRASHES
    if implementation == "Intel":
        return [f"KILLED BY SIGNAL: {number:d} (" for number in numbers]
    # MPICH prints a signal as if it were an exit code, with 128 added if there is a core dump.
    codes = {number + dumped for number in numbers for dumped in (0, 128)}
    return [f"=   EXIT CODE: {code}\n" for code in sorted(codes - set(stop.exit_codes))]


def obstacle(stop: StopSettings, remark: str) -> str:
    """Why the supervisor could not ask the program to stop."""
    if not stop.signal:
        return f"cannot create the stop file {stop.stop_file}"
    return {
        "unhandled": f"no rank handles {stop.signal}, so the signal would kill the program",
        "absent": f"no rank runs on the workers that could be sent {stop.signal}",
        "unreachable": f"cannot log in to every worker to send {stop.signal} to the ranks",
    }.get(remark, f"the command runs no mpirun or mpiexec that could be sent {stop.signal}")


def doubt(stop: StopSettings, remark: str) -> str:
    """Why the supervisor thinks that the program has stopped without saving."""
    return {
        "unchanged": f"the program stopped and left savedFile {stop.saved_file} unchanged",
        "missing": f"the program stopped, and the launcher finds no savedFile {stop.saved_file}",
        "crashed": "a signal killed a rank after the program was asked to save",
        "aborted": f"mpirun takes {stop.signal} as an abort, and no savedFile shows that the "
        "program had saved by then; set signalTarget: Ranks",
    }[remark]
