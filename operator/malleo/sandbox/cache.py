"""What all of a user's sandboxes share. Any number of processes may fill it at once."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "malleo"


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Excludes other threads and processes. The kernel unlocks for one that dies."""
    locks = directory() / "locks"
    locks.mkdir(parents=True, exist_ok=True)
    with (locks / digest(name)).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def entry(name: str, recipe: object, fill: Callable[[Path], None]) -> Path:
    """A directory that `fill` has filled, once for each recipe. It is never seen half full."""
    path = directory() / f"{name}-{digest(repr(recipe))}"
    with locked(path.name):
        if not path.exists():
            partial = path.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            try:
                fill(partial)
            except BaseException:
                shutil.rmtree(partial, ignore_errors=True)
                raise
            partial.rename(path)
    return path


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
