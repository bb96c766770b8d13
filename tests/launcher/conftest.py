from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.launcher.container import compile_preloads, compile_supervisor
from tests.launcher.mpis import BUILDS, OPEN_MPI_4, Build
from tests.launcher.pod import LauncherPod


@pytest.fixture(scope="session")
def libexec(tmp_path_factory: pytest.TempPathFactory) -> Path:
    directory = tmp_path_factory.mktemp("libexec")
    compile_supervisor(directory)
    compile_preloads(directory)
    return directory


@pytest.fixture
def pod(libexec: Path, request: pytest.FixtureRequest) -> Iterator[LauncherPod]:
    has_build = "build" in request.fixturenames
    pod = LauncherPod(libexec, request.getfixturevalue("build") if has_build else OPEN_MPI_4)
    yield pod
    pod.close()


@pytest.fixture(scope="session", params=BUILDS)
def build(request: pytest.FixtureRequest) -> Build:
    """A test that asks for this runs with each build of MPI."""
    return request.param
