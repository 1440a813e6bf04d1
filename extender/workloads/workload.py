"""What a kind of workload must tell about its groups."""

from typing import ClassVar, Protocol

import msgspec

from extender.model.group import GroupKey
from extender.model.kube import Named, Pod, Resource


class GroupSize(msgspec.Struct, frozen=True, gc=False):
    """How many pods run at one time, how many can succeed in all, and how many have."""

    size: int
    completions: int
    succeeded: int


class Controller(Named, frozen=True):
    """An object that is watched, since it knows sizes that its pods do not carry."""

    resource: ClassVar[Resource]

    def groups(self) -> dict[GroupKey, GroupSize]:
        raise NotImplementedError

    def retries_left(self) -> int | None:
        """How many of its pods can be evicted before it fails. None if any number can."""
        return None


class Workload(Protocol):
    # As users know it, and what they call the size.
    kind: str
    size_name: str = "size"
    controller: type[Controller] | None = None
    # Whether rank 0 is a leader, whose workers may not be created until it is scheduled.
    has_leader: bool = False

    def key(self, pod: Pod) -> GroupKey | None:
        """None for a pod of another kind."""

    def rank(self, pod: Pod) -> str | None:
        """As the pod carries it."""

    def size(self, pod: Pod) -> int | None:
        """None if the pod does not say. Raises `InputError` with the cause."""
        return None

    def must_go_first(self, leader: Pod) -> bool:
        """Whether its workers are certain not to come before it is scheduled."""
        return False
