"""Kubernetes and its companions, from conda-forge."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from malleo.sandbox import cache, versions
from malleo.sandbox.process import Progress, SandboxError

_KUBERNETES = ("kubernetes-server", "kubernetes-node", "kubernetes-client")
_COMPANIONS = ("kubernetes-helm==4.2.0", "etcd==3.4.16", "coredns==1.8.4")


class Unavailable(SandboxError):
    """conda-forge answered, and has no such packages for this machine."""


def kubernetes(progress: Progress, version: str) -> Path:
    """The directory of a cluster's programs. A minor version gets its newest release."""
    wanted = f"=={version}" if version.count(".") == 2 else f"={version}"
    packages = (*(name + wanted for name in _KUBERNETES), *_COMPANIONS)
    try:
        return programs(progress, "kubernetes", packages)
    except Unavailable:
        raise SandboxError(
            f"conda-forge has no Kubernetes {version} for this machine. "
            f"These versions are known to work: {', '.join(versions.TESTED.values())}"
        ) from None


def programs(progress: Progress, name: str, packages: tuple[str, ...]) -> Path:
    """The directory that holds the programs, which the first call downloads."""

    def fill(prefix: Path) -> None:
        progress(f"Downloading {packages[0]} and its companions")
        with ThreadPoolExecutor() as pool:  # the caller's thread may have an event loop already
            pool.submit(asyncio.run, install_into(prefix, packages)).result()

    return cache.entry(name, packages, fill) / "bin"


async def install_into(prefix: Path, packages: tuple[str, ...]) -> None:
    try:
        import rattler
        from rattler.exceptions import SolverError
    except ImportError:
        raise SandboxError(
            "the sandbox needs py-rattler: install Malleo with its `sandbox` extra, "
            "or run `pip install py-rattler`"
        ) from None
    downloads = cache.directory() / "conda"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, downloads / "packages", show_progress=False)
    except SolverError as error:
        raise Unavailable(f"conda-forge lacks one of {', '.join(packages)}: {error}") from error
    except Exception as error:  # rattler's errors have no base class of their own
        raise SandboxError(f"cannot get {packages[0]} from conda-forge: {error}") from error
