"""Which cards each container has."""

from collections.abc import Iterable
from typing import Annotated

import msgspec

from extender.model.kube import Pod
from extender.model.limits import MAX_CARD_AMOUNT
from extender.model.mig import CreatedInstance, Instance
from extender.model.request import ContainerRole, containers_of

# The bounds are checked where a use is read from a record.
_Positive = Annotated[int, msgspec.Meta(ge=1, le=MAX_CARD_AMOUNT)]


class CardUse(msgspec.Struct, frozen=True, gc=False):
    # The card's `booked_as`.
    uuid: str
    # None where an older HAMi recorded 0 MiB: the container has no limit, so it counts as the whole card.
    memory: _Positive | None
    cores: Annotated[int, msgspec.Meta(ge=0, le=MAX_CARD_AMOUNT)]
    slots: _Positive = 1
    # On a card in MIG mode. Each use in a grant has one.
    instances: tuple[Instance, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.uuid}[{','.join(map(str, self.instances))}]" if self.instances else self.uuid

    @property
    def stands_alone(self) -> bool:
        """Whether it lasts as long as its pod, and says more than a sum of amounts could."""
        return False


class Grant(msgspec.Struct, frozen=True, gc=False):
    """The cards of the container at `position`."""

    position: int
    role: ContainerRole
    cards: tuple[CardUse, ...]


# In the order of the pod's containers.
Grants = tuple[Grant, ...]


class Record(msgspec.Struct, frozen=True, gc=False):
    """What the cluster says of a bound pod's cards."""

    grants: Grants = ()
    exclusive: bool = False
    created: tuple[CreatedInstance, ...] = ()


def peak_use(grants: Grants, *, initialised: bool = False) -> tuple[CardUse, ...]:
    """The most that the pod uses of each card at any one time, from now on."""
    # A MIG record may name one card twice, so only a lone card needs no adding up.
    if len(grants) == 1 and len(grants[0].cards) == 1 and not initialised:
        return grants[0].cards
    if any(use.stands_alone for grant in grants for use in grant.cards):
        return tuple([use for grant in grants for use in grant.cards])
    if any(use.instances for grant in grants for use in grant.cards):
        # An instance lasts as long as its pod, and an init container may have another container's.
        distinct = dict.fromkeys(use for grant in grants for use in grant.cards)
        return tuple(_plus({}, tuple(distinct)).values())
    running: dict[str, CardUse] = {}
    moments = []
    for grant in grants:
        if grant.role is not ContainerRole.INIT:
            running = _plus(running, grant.cards)
        elif not initialised:
            moments.append(_plus(running, grant.cards))
    return largest_use(use for moment in (running, *moments) for use in moment.values())


def largest_use(uses: Iterable[CardUse]) -> tuple[CardUse, ...]:
    """For each card, the largest memory, cores and slots among `uses`."""
    largest: dict[str, CardUse] = {}
    for use in uses:
        seen = largest.setdefault(use.uuid, use)
        if seen is not use:
            memory = None if seen.memory is None or use.memory is None else max(seen.memory, use.memory)
            instances = tuple(sorted({*seen.instances, *use.instances}))
            largest[use.uuid] = CardUse(
                use.uuid, memory, max(seen.cores, use.cores), max(seen.slots, use.slots), instances
            )
    return tuple(largest.values())


def _plus(running: dict[str, CardUse], more: tuple[CardUse, ...]) -> dict[str, CardUse]:
    total = dict(running)
    for use in more:
        if (seen := total.get(use.uuid)) is not None:
            memory = None if seen.memory is None or use.memory is None else seen.memory + use.memory
            instances = tuple(sorted(seen.instances + use.instances))
            use = CardUse(use.uuid, memory, seen.cores + use.cores, seen.slots + use.slots, instances)
        total[use.uuid] = use
    return total


def is_initialised(pod: Pod) -> bool:
    """Whether the pod has init containers and every one, sidecars aside, has exited with 0."""
    if not pod.spec.init_containers:
        return False
    done = {
        status.name
        for status in pod.status.init_container_statuses
        if status.state and status.state.terminated and status.state.terminated.exit_code == 0
    }
    return all(
        container.name in done for _, role, container in containers_of(pod) if role is ContainerRole.INIT
    )
