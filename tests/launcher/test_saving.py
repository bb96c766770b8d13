"""Who gets the signal, and what is taken for a save, under each implementation's own mpirun."""

import signal
from pathlib import Path

import pytest

from malleo.runtimes.protocol import MpiSettings, StopSettings
from tests.launcher.container import Container, wait_until
from tests.launcher.mpis import OPEN_MPI_4, Build
from tests.launcher.pod import LauncherPod

SOURCE = Path(__file__).with_name("slow_saver.c")
STOP = StopSettings(ready_marker="READY", signal="SIGTERM", signal_target="Ranks", exit_codes=(1,))


@pytest.fixture(scope="module")
def saver(build: Build, tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build.compile(SOURCE, tmp_path_factory.mktemp("saver"))


def launch(pod: LauncherPod, *command: str | Path, slots: int = 1, **changes: object) -> Container:
    stop = STOP.model_copy(update=changes)
    pod.start_sidecar(MpiSettings(implementation=pod.build.implementation, stop=stop), slots)
    pod.ask(2)
    main = pod.start_main(*command)
    pod.confirmation()
    return main


def runs(main: Container, count: int) -> list[str]:
    return main.wait_for(r"^READY on (.*)$", times=count)


def test_each_rank_gets_the_signal_once_and_has_time_to_save(pod: LauncherPod, saver: Path) -> None:
    # With a trap, bash catches SIGTERM too, and would die of it.
    script = "bash", "-c", 'trap true EXIT; "$@"; exit', "script"
    main = launch(pod, "mpirun", *script, saver, "saves", slots=2, saved_file="saved")
    assert not pod.rescale(1).unsaved
    assert runs(main, 2) == ["4 ranks after 0 saves", "2 ranks after 1 saves"]

    main.send(signal.SIGTERM)
    assert main.exit_code() == 143
    assert "the program saved its state" in main.log
    assert pod.path("main/saved").read_text() == "2"


@pytest.mark.parametrize(("before", "words"), [("7", "unchanged"), (None, "finds no savedFile")])
def test_a_stop_that_leaves_the_saved_file_alone_is_no_save(
    pod: LauncherPod, saver: Path, before: str | None, words: str
) -> None:
    if before:
        pod.path("main/saved").write_text(before)
    main = launch(pod, "mpirun", saver, "forgets", saved_file="saved")
    assert words in pod.rescale(1).unsaved
    assert runs(main, 2)[1] == f"1 ranks after {before or 0} saves"


def test_a_crash_is_no_save_even_if_a_script_hides_the_exit_code(
    pod: LauncherPod, saver: Path
) -> None:
    script = "sh", "-c", 'mpirun "$@"; echo "code $?"', "script"
    main = launch(pod, *script, saver, "crashes", signal="SIGUSR1", signal_target="Launcher")
    assert "a signal killed a rank" in pod.rescale(1).unsaved, main.log


def test_ranks_without_a_handler_are_spared_and_the_request_is_refused(
    pod: LauncherPod, saver: Path
) -> None:
    main = launch(pod, "mpirun", saver, "deaf")
    pod.ask(1)
    assert "no rank handles SIGTERM" in wait_until(lambda: pod.report.refusal, lambda: main.log)
    assert not pod.rescale(2).unsaved
    assert "no rank handles SIGTERM" in pod.rescale(0).unsaved
    assert main.running and runs(main, 1) == ["2 ranks after 0 saves"]


def test_an_abort_by_open_mpi_is_no_save(pod: LauncherPod, tmp_path: Path) -> None:
    saver = OPEN_MPI_4.compile(SOURCE, tmp_path)
    main = launch(pod, "mpirun", saver, "saves", signal_target="Launcher")
    assert "set signalTarget: Ranks" in pod.rescale(1).unsaved
    assert runs(main, 2) == ["2 ranks after 0 saves", "1 ranks after 0 saves"]


def test_no_rank_is_signalled_until_every_worker_can_be_reached(
    pod: LauncherPod, tmp_path: Path
) -> None:
    main = launch(pod, "mpirun", OPEN_MPI_4.compile(SOURCE, tmp_path), "saves")
    runs(main, 1)
    config = pod.path("etc/malleo/ssh/config")
    config.write_text("Host 127.0.0.3\nHostName nowhere.invalid\n")
    pod.ask(1)
    pod.waits_for("cannot log in to every worker")

    config.write_text("")
    assert not pod.confirmation().unsaved
    assert runs(main, 2)[1] == "1 ranks after 1 saves"
