"""The sidecar's requests. A shell script that obeys a stop file stands in for the program."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from malleo.runtimes.protocol import MAX_HOSTS, MpiSettings, Report, StopSettings
from tests.launcher.container import Container, wait_until
from tests.launcher.pod import LauncherPod, workers

RIGID = MpiSettings(implementation="OpenMPI", stop=None)
STOP = StopSettings(ready_marker="READY", signal=None, stop_file="stop", exit_codes=(75,))
ELASTIC = MpiSettings(implementation="MPICH", stop=STOP)

# While the file `not-ready` or `slow-save` exists, the program is held at that point. The file
# `crash` makes one start fail.
PROGRAM = """
    echo "run $MALLEO_SLOTS on" $(cat ../etc/mpi/hostfile)
    while [ -e not-ready ]; do rm crash 2>/dev/null && exit 9; sleep 0.01; done
    echo READY
    until [ -e stop ]; do [ -e end ] && exit 3; sleep 0.01; done
    while [ -e slow-save ]; do sleep 0.01; done
    exit 75
"""


def launch(pod: LauncherPod, count: int, *files: str) -> Container:
    for name in files:
        pod.path(f"main/{name}").touch()
    pod.start_sidecar(ELASTIC)
    pod.ask(count)
    main = pod.start_main("sh", "-c", PROGRAM)
    pod.confirmation()
    return main


def runs(main: Container, count: int) -> list[str]:
    return main.wait_for(r"^run (.*)$", times=count)


def on(count: int) -> str:
    return f"{count} on " + " ".join(f"{host}:1" for host in workers(count))


def test_bad_requests_are_refused_and_change_nothing(pod: LauncherPod) -> None:
    pod.start_sidecar(RIGID)
    before = pod.report
    good = json.dumps({"epoch": 1, "hosts": workers(1)})
    for token in (None, "", "wrong", "é"):
        assert pod.http("PUT", "/hosts", good, token=token)[0] == 401
        assert pod.http("GET", "/report", token=token)[0] == 401
    for body in ("", "{", "[]", '{"epoch": 1}'):
        assert pod.http("PUT", "/hosts", body)[0] == 400
    for hosts in (["worker-0"], ["1.2.3.4; id"], ["fe80::1%$(id)"], ["::1"] * (MAX_HOSTS + 1)):
        assert pod.put(1, hosts) == 400
    assert pod.put(-1, workers(1)) == 400
    assert pod.http("PUT", "/hosts", good + " " * 700_000)[0] == 413
    assert pod.http("GET", "/report?after=soon")[0] == 400
    assert pod.report == before


def test_a_request_can_be_repeated_but_an_old_epoch_is_refused(pod: LauncherPod) -> None:
    pod.start_sidecar(RIGID)
    assert pod.put(5, workers(2)) == 200
    assert pod.put(5, workers(2)) == 200
    assert pod.put(5, workers(3)) == 409
    assert pod.put(4, workers(2)) == 409
    assert pod.report.requested_epoch == 5


def test_a_poll_returns_when_the_report_changes_and_sigterm_does_not_wait_for_one(
    pod: LauncherPod,
) -> None:
    pod.start_sidecar(RIGID)
    with ThreadPoolExecutor() as threads:
        poll = threads.submit(pod.http, "GET", f"/report?after={pod.report.version}")
        pod.ask(1, up=False)
        assert Report.model_validate_json(poll.result()[1]).requested_epoch == 1

        poll = threads.submit(pod.http, "GET", f"/report?after={pod.waits_for('sshd').version}")
        pod.sidecar.send(signal.SIGTERM)
        assert pod.sidecar.exit_code() == 0
        assert isinstance(poll.exception(), ConnectionError)


def test_the_main_container_is_held_back_until_every_worker_greets(pod: LauncherPod) -> None:
    pod.start_sidecar(RIGID, slots=4)
    pod.rescale(0)
    assert not pod.started
    pod.sshd.up(workers(12), banner=b"")
    pod.sshd.up(workers(11))
    pod.ask(12, up=False)
    pod.waits_for("sshd on worker 11 (127.0.0.13, port 2222)")
    assert not pod.started
    assert pod.http("GET", "/started", token=None)[0] == 503
    assert not pod.hostfile.exists()

    pod.sshd.up(workers(12))
    assert pod.confirmation().replicas == 12
    assert pod.started
    assert pod.http("GET", "/started", token=None)[0] == 200
    # In index order, in which 127.0.0.10 does not come before 127.0.0.2.
    assert pod.hostfile.read_text().splitlines() == [f"{host} slots=4" for host in workers(12)]
    discovered = subprocess.check_output(pod.hostfile.with_name("discover_hosts.sh"), text=True)
    assert discovered.split() == workers(12)


def test_a_program_that_cannot_save_keeps_its_first_hosts(pod: LauncherPod) -> None:
    pod.start_sidecar(RIGID)
    pod.rescale(2)
    pod.ask(1)
    assert pod.waits_for("mpi.checkpoint").replicas == 2
    assert len(pod.hostfile.read_text().splitlines()) == 2
    assert pod.rescale(2).replicas == 2


def test_each_start_sees_its_own_host_list_and_a_shrink_waits_for_the_save(
    pod: LauncherPod,
) -> None:
    main = launch(pod, 3, "slow-save")
    pod.ask(1)
    assert pod.waits_for("to save and stop").replicas == 3
    assert len(pod.hostfile.read_text().splitlines()) == 3

    pod.path("main/slow-save").unlink()
    assert pod.confirmation().replicas == 1
    pod.rescale(4)
    assert runs(main, 3) == [on(3), on(1), on(4)]


def test_requests_that_have_not_touched_the_program_are_abandoned(pod: LauncherPod) -> None:
    main = launch(pod, 2, "not-ready")
    pod.ask(1)
    pod.waits_for("to print 'READY'")
    pod.ask(3, up=False)
    pod.waits_for("sshd on worker 2")
    assert pod.rescale(2).replicas == 2

    pod.sshd.up(workers(3))
    pod.path("main/not-ready").unlink()
    main.wait_for("READY")
    pod.path("main/end").touch()
    assert main.exit_code() == 3
    assert runs(main, 1) == [on(2)]


@pytest.mark.parametrize("how", ["fails", "hangs"])
def test_a_start_that_loses_a_leaving_worker_is_made_again_on_those_that_stay(
    pod: LauncherPod, how: str
) -> None:
    main = launch(pod, 3, "not-ready")
    runs(main, 1)
    pod.ask(2)
    pod.waits_for("to print 'READY'")
    if how == "fails":
        pod.path("main/crash").touch()
    else:
        pod.sshd.down(workers(3)[2])

    report = pod.confirmation()
    assert (report.replicas, report.unsaved) == (2, "")
    assert runs(main, 2) == [on(3), on(2)]


def test_a_failed_start_ends_the_container_once_no_worker_is_leaving(pod: LauncherPod) -> None:
    main = launch(pod, 3, "not-ready")
    pod.ask(2)
    pod.waits_for("to print 'READY'")
    pod.rescale(3)
    pod.path("main/crash").touch()
    assert main.exit_code() == 9


@pytest.mark.parametrize(("implementation", "stop"), [("MPICH", None), ("Intel", STOP)])
def test_an_ipv6_address_is_refused_where_the_host_file_cannot_hold_it(
    pod: LauncherPod, implementation: str, stop: StopSettings | None
) -> None:
    pod.start_sidecar(MpiSettings(implementation=implementation, stop=stop))
    assert pod.put(1, ["::1"]) == 200
    assert "need IPv4 addresses" in wait_until(lambda: pod.report.refusal, lambda: pod.report)
    assert not pod.started


def test_a_return_to_the_old_hosts_waits_for_a_stop_that_was_already_asked_for(
    pod: LauncherPod,
) -> None:
    main = launch(pod, 3, "slow-save")
    pod.ask(1)
    pod.waits_for("to save and stop")
    pod.ask(3)
    pod.waits_for("to save and stop")

    pod.path("main/slow-save").unlink()
    assert pod.confirmation().replicas == 3
    assert runs(main, 2) == [on(3), on(3)]


def test_the_program_outlives_the_sidecar_whose_successor_carries_on(pod: LauncherPod) -> None:
    main = launch(pod, 3, "slow-save")
    before = pod.report
    pod.kill_sidecar()
    pod.restart_sidecar()
    assert pod.report == before
    assert pod.started
    assert pod.put(0, workers(1)) == 409

    pod.ask(2)
    pod.waits_for("to save and stop")
    pod.kill_sidecar()
    pod.path("main/slow-save").unlink()
    pod.restart_sidecar()
    assert pod.confirmation().replicas == 2
    assert runs(main, 2) == [on(3), on(2)]

    pod.kill_sidecar()
    pod.path("main/end").touch()
    assert main.exit_code() == 3


def test_a_command_with_no_mpirun_is_not_signalled_and_the_report_says_so(pod: LauncherPod) -> None:
    stop = StopSettings(ready_marker=None, signal="SIGUSR1", exit_codes=(75,))
    pod.start_sidecar(MpiSettings(implementation="Intel", stop=stop))
    pod.ask(2)
    main = pod.start_main("sleep", "infinity")
    pod.confirmation()
    pod.ask(1)
    pod.waits_for("no mpirun")
    assert pod.rescale(2).replicas == 2
    assert main.running
