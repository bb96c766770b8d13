"""An administrator's commands for one cluster, with the upgrade taken from the manual."""

import re
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from malleo.sandbox.cluster import Sandbox
from malleo.sandbox.process import run
from tests.conftest import ROOT

CHART = ROOT / "helm/malleo"
NAMESPACE = "--namespace=malleo-system"


@contextmanager
def sandbox_with(**shape):
    """A cluster that has never had Malleo's CRDs."""
    with tempfile.TemporaryDirectory(prefix="malleo-") as directory:
        sandbox = Sandbox(Path(directory) / "sandbox")
        sandbox.up(**shape)
        try:
            yield sandbox
        finally:
            sandbox.down()


def without_links(directory):
    """A copy of the chart as Flux takes it from a repository."""

    def links(parent, names):
        return [name for name in names if Path(parent, name).is_symlink()]

    return shutil.copytree(CHART, directory / "malleo", ignore=links)


def install(env, chart, *options):
    command = "helm", "install", "malleo", chart, NAMESPACE, "--create-namespace", "--wait"
    run(*command, *options, env=env)


def uninstall(env):
    """Without the hook, whose Job would never end on a simulated node."""
    run("helm", "uninstall", "malleo", NAMESPACE, "--no-hooks", "--wait", env=env)


def upgrade_as_documented(env, tag):
    """To the working tree's CRDs and chart, and the image with that tag."""
    section = (ROOT / "docs/installing.md").read_text().partition("\n## Upgrading\n")[2]
    script = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]
    run("bash", "-euo", "pipefail", "-c", script.replace("NEW", tag), env=env, cwd=ROOT)
