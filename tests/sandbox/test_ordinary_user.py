"""The whole route as most users take it: without root. Root first becomes such a user."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import malleo
from malleo.sandbox import cache, conda, debian, userns, versions
from malleo.sandbox.process import quiet, run
from tests.sandbox.driver import MALLEO

PROGRAM = """
#include <stdio.h>
#include <unistd.h>
int main(void) { return fprintf(fopen("/scratch/uid", "w"), "%d", getuid()) < 0; }
"""

POD = """
apiVersion: v1
kind: Pod
metadata: {name: whoami}
spec:
  restartPolicy: Never
  securityContext: {runAsUser: 65532}
  volumes: [{name: scratch, persistentVolumeClaim: {claimName: scratch}}]
  containers:
    - name: main
      image: whoami:1
      volumeMounts: [{name: scratch, mountPath: /scratch}]
"""

SCRIPT = f"""
set -e
export XDG_CACHE_HOME=$PWD/cache MALLEO_SANDBOX=$PWD/sandbox
trap '"{MALLEO}" sandbox down' EXIT
id -u
"{MALLEO}" sandbox build context --tag whoami:1 >&2
"{MALLEO}" sandbox up --nodes 1
"{MALLEO}" sandbox load whoami:1
eval "$("{MALLEO}" sandbox env)"
kubectl create -f pod.yaml >&2
kubectl wait --timeout=90s pod/whoami >&2 \\
    --for='jsonpath={{.status.containerStatuses[0].state.terminated.exitCode}}=0'
cat sandbox/volumes/scratch/uid
"""


@pytest.fixture
def home():
    directory = Path(tempfile.mkdtemp(prefix="malleo-user-"))
    yield directory
    if os.getuid() == 0:
        shutil.rmtree(directory)
    else:
        with userns.entered() as enter:
            run(*enter, "rm", "-rf", directory)


def test_an_ordinary_user_builds_an_image_and_runs_it(home):
    context = home / "context"
    context.mkdir()
    run("gcc", "-static", "-x", "c", "-o", context / "whoami", "-", input=PROGRAM)
    (context / "Dockerfile").write_text(
        'FROM scratch\nCOPY --chmod=755 whoami /\nCMD ["/whoami"]\n'
    )
    (home / "pod.yaml").write_text(POD)
    downloads = [conda.kubernetes(quiet, versions.chosen()).parent, debian.runtime(quiet)]
    (home / "cache/malleo").mkdir(parents=True)
    for download in downloads:
        (home / "cache/malleo" / download.relative_to(cache.directory())).symlink_to(download)

    become = []
    if os.getuid() == 0:
        needed = [sys.base_prefix, sys.prefix, Path(malleo.__file__).parents[2], *downloads]
        become = [Path(__file__).with_name("as-user.sh"), home, *needed, "--"]
    caller, in_pod = run(*become, "bash", "-c", SCRIPT, cwd=home).split()

    assert caller != "0"
    assert in_pod == "65532"
    assert not (home / "sandbox").exists()
