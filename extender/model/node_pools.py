"""The `nodePools` setting: the pools that an autoscaler may grow."""

from typing import Annotated, Literal

import msgspec

from extender.model.errors import InputError
from extender.model.kube import Quantity
from extender.model.limits import MAX_CARD_AMOUNT, MAX_CARDS_PER_NODE
from extender.model.mig import MAX_SLICES
from extender.model.names import HOSTNAME
from extender.model.quantity import amount

_Key = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._/-]*\Z")]
_Amount = Annotated[int, msgspec.Meta(ge=1, le=MAX_CARD_AMOUNT)]
_Slices = Annotated[int, msgspec.Meta(ge=0, le=MAX_SLICES)]


class _Block(msgspec.Struct, rename="camel", frozen=True):
    pass


class PoolTaint(_Block, frozen=True):
    key: _Key
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""


class MigPlacement(_Block, frozen=True):
    size: _Slices
    start: _Slices = 0


class MigProfile(_Block, frozen=True):
    """As HAMi's plugin registers it."""

    name: _Key
    memory: _Amount = msgspec.field(name="memoryMB")
    placements: tuple[MigPlacement, ...] = ()
    core: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    slice_count: _Slices = 0


class PoolShape(_Block, frozen=True):
    cards: Annotated[int, msgspec.Meta(ge=1, le=MAX_CARDS_PER_NODE)]
    model: Annotated[str, msgspec.Meta(min_length=1)]
    card_memory: _Amount
    cpu: Quantity
    memory: Quantity
    slots: _Amount = 10
    labels: dict[_Key, str] = {}
    taints: tuple[PoolTaint, ...] = ()
    mig_profiles: Annotated[tuple[MigProfile, ...], msgspec.Meta(max_length=2 * MAX_SLICES)] = ()

    def __post_init__(self) -> None:
        try:
            if not (amount("cpu", self.cpu) and amount("memory", self.memory)):
                raise ValueError("a node needs cpu and memory above 0")
        except InputError as error:
            raise ValueError(str(error)) from None
        if unplaced := [each.name for each in self.mig_profiles if not each.placements]:
            raise ValueError(f"the MIG profile {unplaced[0]} has no placements")


class NodePool(_Block, frozen=True):
    selector: Annotated[dict[_Key, str], msgspec.Meta(min_length=1)]
    max_nodes: Annotated[int, msgspec.Meta(ge=0, le=100_000)] | None = None
    shape: PoolShape | None = None

    def __post_init__(self) -> None:
        if HOSTNAME in self.selector:
            raise ValueError(f"no new node could match a selector on {HOSTNAME}")

    def __str__(self) -> str:
        """As `kubectl get nodes -l` takes it."""
        return ",".join(f"{key}={value}" for key, value in sorted(self.selector.items()))
