"""A card in MIG mode, and whether it has an instance that would do for a container."""

from functools import lru_cache

import msgspec

from extender.devices.allocator import unsuited
from extender.model.mig import Instance
from extender.model.node import Card, Load
from extender.model.refusal import Reason
from extender.model.request import WHOLE_CARD_CORES, Ask, MemoryShare, Request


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


class MigCard(Card, frozen=True):
    # The instances that can be made, smallest first. A card with none is closed.
    profiles: tuple[Profile, ...] = ()

    @property
    def whole_memory(self) -> int:
        spans_card = self.profiles and self.profiles[-1].cores >= WHOLE_CARD_CORES
        return min(self.memory, self.profiles[-1].memory) if spans_card else self.memory


def card_refusal(card: MigCard, load: Load, ask: Ask, request: Request) -> Reason | None:
    if (reason := unsuited(card, ask, request)) is not None:
        return reason
    if load.exclusive_pods or (load.slots and request.card_policy.exclusive):
        return Reason.CARD_EXCLUSIVE
    profile = profile_for(card, ask)
    if isinstance(profile, Reason):
        return profile
    return None if profile.room(load.slices) else Reason.CARD_MIG_PLACEMENT


def profile_for(card: MigCard, ask: Ask) -> Profile | Reason:
    """The smallest profile that has both the memory and the cores, or which of them none has."""
    memory = ask.memory.on(card.memory)
    if isinstance(ask.memory, MemoryShare):
        # The instance that spans a card has a little less memory than the card.
        memory = min(memory, card.whole_memory)
    return _smallest(card.profiles, memory, ask.cores)


@lru_cache(maxsize=4096)
def _smallest(profiles: tuple[Profile, ...], memory: int, cores: int) -> Profile | Reason:
    large_enough = [each for each in profiles if each.memory >= memory]
    lack = Reason.CARD_CORES if large_enough else Reason.CARD_MEMORY
    return next((each for each in large_enough if each.cores >= cores), lack)
