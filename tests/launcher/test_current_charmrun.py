"""What charmrun demands since Charm++ 8, which the other Charm++ tests cannot download.

The stand-in follows src/util/charmrun-src/charmrun.C of Charm++'s main branch at 2ff9e1559.
"""

from pathlib import Path

import pytest

from malleo.runtimes.protocol import CharmSettings
from tests.launcher.pod import LauncherPod, workers

CHARMRUN = r"""#!/bin/bash
program=$2 arguments=()
shift 2
while [ $# != 0 ]; do
    case $1 in
    ++runscript) runscript=$2 && shift ;;
    ++remote-shell) shell=$2 && shift ;;
    ++nodelist | ++useip | ++server-port) shift ;;
    ++*) ;;
    *) arguments+=("$1") ;;
    esac
    shift
done
if [ ! -x "$runscript" ]; then
    printf 'Charmrun> Error: runscript "%s" is not executable\n' "$runscript"
    exit 1
fi
"$shell" HOST <<END
PATH=$PWD:\$PATH
SETARCH="setarch x86_64 -R "
("$runscript" \${SETARCH}"$program" ${arguments[*]}) </dev/null 1>/dev/null 2>/dev/null
END
"""


def executable(path: Path, text: str) -> Path:
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("setarch", ['shift 2; exec "$@"', "exit 1"], ids=["allowed", "forbidden"])
def test_a_pe_starts_through_the_runscript_with_a_balancer_that_can_rescale(
    pod: LauncherPod, setarch: str
) -> None:
    charmrun = executable(pod.path("main/charmrun"), CHARMRUN.replace("HOST", workers(1)[0]))
    executable(pod.path("main/setarch"), f"#!/bin/sh\n{setarch}\n")
    seen = pod.path("main/arguments")
    program = executable(pod.path("main/program"), f'#!/bin/sh\necho "$@" >{seen}\n')
    pod.start_sidecar(
        CharmSettings(
            charmrun=str(charmrun),
            balancer=None,
            payload="BitmapFirst",
            checkpoint_dir=None,
            elastic=True,
        )
    )
    pod.ask(1)
    main = pod.start_main(program)

    assert main.exit_code() == 0, main.log
    assert seen.read_text().startswith("+balancer MetisLB +window_size 64")
