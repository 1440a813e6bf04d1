"""What a pod asks for, once defaults are applied."""

import enum
import re
from collections.abc import Collection, Iterator
from functools import lru_cache

import msgspec

from extender.model.kube import Container, Pod, Quantity
from extender.model.quantity import comma_list
from extender.model.quota import Allowance, Charge, sum_of
from extender.model.settings import NodePolicy
from extender.model.shares import CARD

WHOLE_CARD_CORES = 100
# Sorted by name and without zeros, so that a request of zero cannot limit or divide.
Amounts = tuple[tuple[str, int], ...]


class ContainerRole(enum.Enum):
    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


class FixedMemory(msgspec.Struct, frozen=True, gc=False):
    mebibytes: int

    def on(self, card_memory: int) -> int:
        return self.mebibytes


class MemoryShare(msgspec.Struct, frozen=True, gc=False):
    percent: int

    def on(self, card_memory: int) -> int:
        # The plugin reads 0 MiB as "no limit".
        return max(1, card_memory * self.percent // 100)


_ALL_MEMORY = MemoryShare(100)


class Ask(msgspec.Struct, frozen=True, gc=False):
    """One container's request: `count` distinct cards, with this memory and these cores on each."""

    count: int
    memory: FixedMemory | MemoryShare
    cores: int = 0
    # The container's place in the pod, init containers first.
    position: int = 0
    role: ContainerRole = ContainerRole.APP
    # It names no memory or cores, so on a stock node it takes whatever the resource counts.
    # False while no node is a stock node, so that equal shares stay equal requests.
    count_only: bool = False
    # A resource that only stock nodes have, such as a fixed MIG instance's.
    resource: str | None = None
    # Where it names a size and a percentage: the MiB of the smallest card on which the size is within that.
    least_card: int = 0

    @property
    def is_predicted(self) -> bool:
        """Whether kube-scheduler picks its devices. It then offers only the nodes that have them free."""
        return False

    @property
    def doubt(self) -> str | None:
        """Why it is not known which devices will do."""
        return None

    @property
    def wording(self) -> str | None:
        """For an ask that is no container's."""
        return None


class CardFilter(msgspec.Struct, frozen=True, cache_hash=True):
    """An empty list is no constraint. Models are upper case."""

    use_models: tuple[str, ...] = ()
    avoid_models: tuple[str, ...] = ()
    use_uuids: frozenset[str] = frozenset()
    avoid_uuids: frozenset[str] = frozenset()
    modes: str | None = None

    def accepts_kind(self, model: str, mode: str) -> bool:
        return (
            (not self.use_models or any(_names_model(part, model) for part in self.use_models))
            and not any(_names_model(part, model) for part in self.avoid_models)
            and (self.modes is None or mode in self.modes)
        )

    def accepts_uuid(self, uuid: str) -> bool:
        return (not self.use_uuids or uuid in self.use_uuids) and uuid not in self.avoid_uuids


@lru_cache(maxsize=1024)
def _names_model(part: str, model: str) -> bool:
    """A full name must end where a word does, or `NVIDIA H20` would name an H200."""
    ending = "(?![A-Z0-9])" if part.startswith("NVIDIA ") and part[-1].isalnum() else ""
    # A model that was read from a label has dashes for spaces.
    text = part if " " in model else part.replace(" ", "-")
    return re.search(re.escape(text) + ending, model.upper()) is not None


class Weights(msgspec.Struct, frozen=True):
    slot: int = 1
    core: int = 1
    memory: int = 1


class CardPolicy(msgspec.Struct, frozen=True, cache_hash=True):
    # Any of binpack, spread and numa, the most significant first.
    sort_keys: tuple[str, ...] = ("spread",)
    # HAMi breaks ties differently for a list of policies than for a single one.
    is_list: bool = False
    by_links: bool = False
    exclusive: bool = False


@lru_cache(maxsize=128)
def parse_card_policy(text: str) -> CardPolicy:
    words = comma_list(text)
    return CardPolicy(
        sort_keys=tuple(word for word in words if word in ("binpack", "spread", "numa")) or ("spread",),
        is_list=len(words) > 1 or words == ("numa",),
        by_links="topology-aware" in words,
        exclusive="mutex" in words,
    )


class Request(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """All that the fit rule and the scores know of a pod. Equal requests get equal answers."""

    # Sidecars and app containers first, then init containers.
    asks: tuple[Ask, ...] = ()
    host: Amounts = ()
    card_filter: CardFilter | None = None
    numa_bind: bool = False
    card_policy: CardPolicy = CardPolicy()
    weights: Weights = Weights()
    node_policy: NodePolicy = "binpack"
    # What its quotas and its team's caps have left; None where they cannot refuse this request.
    allowance: Allowance | None = None

    @property
    def is_predicted(self) -> bool:
        return bool(self.asks) and self.asks[0].is_predicted

    @property
    def doubt(self) -> str | None:
        return next(filter(None, (ask.doubt for ask in self.asks)), None) if self.is_predicted else None


def containers_of(pod: Pod) -> Iterator[tuple[int, ContainerRole, Container]]:
    """Every container with its position and role, in the order that the kubelet starts them."""
    for position, container in enumerate(pod.spec.init_containers):
        yield position, ContainerRole.SIDECAR if is_sidecar(container) else ContainerRole.INIT, container
    for position, container in enumerate(pod.spec.containers, start=len(pod.spec.init_containers)):
        yield position, ContainerRole.APP, container


def declared(container: Container, resource: str) -> Quantity | None:
    """The resource from limits, else from requests."""
    return container.resources.limits.get(resource, container.resources.requests.get(resource))


def is_sidecar(init_container: Container) -> bool:
    return init_container.restart_policy == "Always"


def _moments(request: Request) -> list[list[Ask]]:
    """The asks that run at the same time."""
    lasting = [ask for ask in request.asks if ask.role is not ContainerRole.INIT]
    return [lasting, *([ask] for ask in request.asks if ask.role is ContainerRole.INIT)]


def total_asked(request: Request, card_memory: int) -> Charge:
    """The least that the pod books in all, on cards of that size."""
    moments = _moments(request)
    return Charge(
        max(sum(ask.count * ask.memory.on(card_memory) for ask in moment) for moment in moments),
        max(sum(ask.count * ask.cores for ask in moment) for moment in moments) or _whole_cores(request),
        max(sum(ask.count for ask in moment) for moment in moments),
    )


def least_shares(request: Request, kinds: Collection[tuple[str, int, int]]) -> Charge:
    """The least that counts against a team's caps on shared cards of these models, MiB and cores.

    Where they differ, only a search tells.
    """
    if len(kinds) != 1:
        return Charge()
    ((model, memory, cores),) = kinds
    moments = _moments(request)
    by_memory = (
        sum(ask.count * (CARD * ask.memory.on(memory) // memory) for ask in each) for each in moments
    )
    by_cores = (sum(ask.count * (CARD * ask.cores // cores) for ask in each) for each in moments if cores)
    return Charge(shares=((model, max(*by_memory, *by_cores, 0)),)) if memory else Charge()


def _whole_cores(request: Request) -> int:
    """For a pod that names no cores. On a stock node a count alone may get only part of a card."""
    whole = (ask.count for ask in request.asks if ask.memory == _ALL_MEMORY and not ask.count_only)
    return WHOLE_CARD_CORES * max(whole, default=0)


@lru_cache(maxsize=1024)
def most_asked(request: Request, card_memory: int) -> Charge:
    """The most, on shared cards up to that size: no two containers share one, and any may fill its card."""
    return sum_of(
        Charge(ask.memory.on(card_memory), ask.cores or WHOLE_CARD_CORES, 1).times(ask.count)
        for ask in request.asks
    )
