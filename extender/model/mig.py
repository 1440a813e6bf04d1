"""Multi-Instance GPU: a card that is cut into instances, each on a run of its memory slices."""

from typing import Annotated

import msgspec

# Real cards have 4 or 8.
MAX_SLICES = 16


class Instance(msgspec.Struct, frozen=True, order=True, gc=False):
    """A profile at one of its placements: the slices from `start` up to `start + size`."""

    start: Annotated[int, msgspec.Meta(ge=0, lt=MAX_SLICES)]
    size: Annotated[int, msgspec.Meta(ge=1, le=MAX_SLICES)]
    profile: str

    @property
    def slices(self) -> int:
        """A bit for each."""
        return ((1 << self.size) - 1) << self.start

    def __str__(self) -> str:
        return f"{self.profile}@{self.start}"


class CreatedInstance(msgspec.Struct, frozen=True, gc=False):
    """What the driver calls an instance, once the device plugin has made it."""

    card: str
    instance: Instance
    uuid: str
    gpu_instance_id: int
    compute_instance_id: int
