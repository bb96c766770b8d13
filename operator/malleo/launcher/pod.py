"""The files through which the sidecar reaches the rest of its pod."""

from dataclasses import dataclass
from pathlib import Path

from malleo.runtimes import protocol

SCRIPTS = Path(__file__).with_name("scripts")


@dataclass(frozen=True)
class Pod:
    address: str
    root: Path

    def path(self, absolute: str) -> Path:
        return self.root / absolute.lstrip("/")

    @property
    def shared(self) -> Path:
        return self.path(protocol.SHARED_DIR)

    def share(self, program: Path) -> Path:
        """Copy a program to where the main container can run it."""
        copy = self.shared / program.name
        publish(copy, program.read_bytes(), executable=True)
        return copy


def publish(path: Path, content: str | bytes, *, executable: bool = False) -> None:
    """Replace a file in one step, readable by whichever user the main container has."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    draft.chmod(0o755 if executable else 0o644)
    draft.replace(path)
