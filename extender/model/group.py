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
    # Tells the pods of one restart or revision from those of the last.
    attempt: str = ""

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


class Section(msgspec.Struct, frozen=True):
    """Members that ask for one topology, and get a domain of their own. Kueue calls them a pod set."""

    name: str
    topology: Topology
    slices: Slices | None


class Cell(msgspec.Struct, frozen=True):
    """Members whose nodes share one value of a label, which the group's other cells then avoid."""

    label: str
    name: str = ""


class Position(msgspec.Struct, frozen=True):
    """Whom a member must stay close to. With no `section`, the whole group shares one topology."""

    section: Section | None = None
    # Widest first.
    cells: tuple[Cell, ...] = ()


class Seat(msgspec.Struct, frozen=True, gc=False):
    """Which of its workload's pods a pod is. None stands for "does not say"."""

    role: str = ""
    # Where a role has several replicas of several pods each: a JobSet's Jobs, Ray's multi-host workers.
    replica: int | None = None
    index: int | None = None


class Membership(msgspec.Struct, frozen=True):
    """What one member says about its group. None stands for "does not say"."""

    size: int | None = None
    rank: int | None = None
    topology: Topology | None = None
    slices: Slices | None = None
    # The other pods of its replica may not be created until it is scheduled.
    is_leader: bool = False
    section: str = ""
    cells: tuple[Cell, ...] = ()
