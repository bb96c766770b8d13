"""ElasticJob: the settings of the Charm runtime."""

from typing import Annotated, Literal

from pydantic import Field

from malleo.api.model import Model, ObjectName


class Charm(Model):
    checkpoint_claim: ObjectName | None = None
    """A PersistentVolumeClaim that all the job's pods can mount. Rescales go through it."""
    shared_checkpoint: bool = True
    """False for a build of Charm++ that rescales with no shared directory."""
    balancer: Annotated[str, Field(max_length=64, pattern=r"^[A-Za-z][A-Za-z0-9_]*$")] | None = None
    """The load balancer. Default: one that can rescale in the program's version of Charm++, which
    is GreedyLB in 6.10 and MetisLB in later versions."""
    payload: Literal["BitmapFirst", "CountsFirst"] = "BitmapFirst"
    """The form of the rescale request. CountsFirst is for the branch shrinkexpand-mpi."""
    charmrun: str = Field(default="charmrun", max_length=1024, pattern=r"^[^\x00-\x1f]+$")
    """Where charmrun is in the launcher's image, if not on its PATH."""
