"""Multi-Instance GPU: a card that is cut into instances, each on a run of its memory slices."""

import msgspec

# Real cards have 4 or 8.
MAX_SLICES = 16
ALL_SLICES = 2**MAX_SLICES - 1


class Instance(msgspec.Struct, frozen=True, order=True, gc=False):
    """A profile at one of its placements: the slices from `start` up to `start + size`."""

    start: int
    size: int
    profile: str

    @property
    def slices(self) -> int:
        """A bit for each."""
        return ((1 << self.size) - 1) << self.start

    def __str__(self) -> str:
        return f"{self.profile}@{self.start}"


class Profile(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """A size of instance, such as `2g.10gb`."""

    name: str
    memory: int
    cores: int
    # The 2 of `2g.10gb`.
    compute_slices: int
    # Sorted by their start.
    placements: tuple[Instance, ...]

    def room(self, taken: int) -> int:
        """How many instances fit together beside the `taken` slices."""
        count = 0
        for placement in self.placements:
            if not placement.slices & taken:
                count, taken = count + 1, taken | placement.slices
        return count


class CreatedInstance(msgspec.Struct, frozen=True, gc=False):
    """What the driver calls an instance, once the device plugin has made it."""

    card: str
    instance: Instance
    uuid: str
    gpu_instance_id: int
    compute_instance_id: int
