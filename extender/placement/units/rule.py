"""Whether a card has a unit that would do for a container, and how many."""

from functools import lru_cache

from extender.ledger.node_state import Load
from extender.model.mig import Profile
from extender.model.node import Card, Unit
from extender.model.refusal import Reason
from extender.model.request import WHOLE_CARD_CORES, Ask, MemoryShare, Request
from extender.model.settings import NVIDIA_GPU


def unit_refusal(card: Card, load: Load, ask: Ask, request: Request) -> Reason | None:
    """The rest of `card_refusal`, for a card that is open and that the pod's annotations accept."""
    if card.pool:
        return _counted_refusal(card, load, ask, request)
    if load.exclusive_pods or (load.slots and request.card_policy.exclusive):
        return Reason.CARD_EXCLUSIVE
    profile = profile_for(card, ask)
    if isinstance(profile, Reason):
        return profile
    return None if profile.room(load.slices) else Reason.CARD_MIG_PLACEMENT


def free_units(card: Card, load: Load, ask: Ask) -> int:
    """For a card that passes."""
    if card.pool:
        return card.slots - load.slots
    profile = profile_for(card, ask)
    return 0 if isinstance(profile, Reason) else profile.room(load.slices)


def profile_for(card: Card, ask: Ask) -> Profile | Reason:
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


def _counted_refusal(card: Card, load: Load, ask: Ask, request: Request) -> Reason | None:
    if card.pool != (ask.resource or NVIDIA_GPU):
        return Reason.CARD_TYPE
    named = request.card_filter
    if named is not None and (named.use_uuids or named.avoid_uuids):
        return Reason.CARD_NOT_CHOOSABLE
    if request.numa_bind and ask.count > 1:
        return Reason.CARD_NOT_CHOOSABLE
    if not ask.count_only and (ask.memory != MemoryShare(100) or 0 < ask.cores < WHOLE_CARD_CORES):
        return Reason.CARD_NOT_SHARED
    if card.unit is not Unit.CARD and not ask.count_only:
        return Reason.CARD_NOT_WHOLE
    if card.unit is Unit.REPLICA and (ask.count > 1 or request.card_policy.exclusive):
        return Reason.CARD_NOT_WHOLE
    return Reason.CARD_TAKEN if load.slots >= card.slots else None
