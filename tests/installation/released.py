"""The last release, built from this repository's history once and then cached."""

import subprocess

from malleo.sandbox import cache, images
from malleo.sandbox.process import SandboxError, run
from tests.conftest import ROOT

COMMIT = "a3c493447ae3010afd526d721d51f6346f18d857"
TAG = COMMIT[:7]


def tree():
    def fill(directory):
        _require_commit()
        run("git", "archive", f"--output={directory}/tree.tar", COMMIT, cwd=ROOT)
        run("tar", "--extract", "--no-same-owner", "--file=tree.tar", cwd=directory)
        (directory / "tree.tar").unlink()

    return cache.entry("released-tree", COMMIT, fill)


def image(name, context):
    """The archive of the image NAME:TAG, built from that directory of the release."""

    def fill(directory):
        images.build(tree() / context, f"{name}:{TAG}")
        # Among the other archives, it would pass for a base of the working tree's image.
        images.archive(f"{name}:{TAG}").rename(directory / "image.tar")

    return cache.entry(f"released-{name}", (COMMIT, context), fill) / "image.tar"


def _require_commit():
    def present():
        check = "git", "cat-file", "-e", f"{COMMIT}^{{commit}}"
        return subprocess.run(check, cwd=ROOT, capture_output=True).returncode == 0

    if present():
        return
    if run("git", "rev-parse", "--is-shallow-repository", cwd=ROOT).strip() == "true":
        run("git", "fetch", "--depth=1", "origin", COMMIT, cwd=ROOT)
    if not present():
        raise SandboxError(f"this repository's history lacks the released commit {COMMIT}")
