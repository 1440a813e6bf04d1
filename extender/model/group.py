"""A pod's group, its rank and the topology that it wants."""

import enum

import msgspec


class GroupKey(msgspec.Struct, frozen=True, gc=False):
    # The kind of workload.
    kind: str
    namespace: str
    name: str
    # Tells a Job from an earlier one of the same name.
    owner_uid: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Mode(enum.StrEnum):
    REQUIRED = "required"
    PREFERRED = "preferred"
    UNCONSTRAINED = "unconstrained"


class Topology(msgspec.Struct, frozen=True):
    mode: Mode
    # An index into `topologyLevels`; None when unconstrained.
    level: int | None = None


class Slices(msgspec.Struct, frozen=True):
    level: int
    size: int


class Membership(msgspec.Struct, frozen=True):
    """What one member says about its group. None stands for "does not say"."""

    size: int | None = None
    rank: int | None = None
    topology: Topology | None = None
    slices: Slices | None = None
    # Workers may not be created until their leader is scheduled.
    is_leader: bool = False
