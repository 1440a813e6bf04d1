"""All that a scene knows of an autoscaler. It sees the rest through the API server."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import NamedTuple

from dev.api import Api
from dev.objects import GPU, Json, node

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
GPU_TAINT = {"key": GPU, "value": "true", "effect": "NoSchedule"}
NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


@dataclass(frozen=True)
class Pool:
    """A node group of Cluster Autoscaler, or a NodePool of Karpenter with one instance type."""

    name: str
    # As `dev.objects.card` makes them.
    cards: Sequence[Json]
    cpu: int = 48
    memory: str = "192Gi"
    # The autoscaler's own limit.
    limit: int = 20
    # If not, the cloud refuses to launch a machine.
    in_stock: bool = True

    @property
    def selector(self) -> dict[str, str]:
        return {INSTANCE_TYPE: self.name}

    def node(self, name: str) -> Json:
        """Once its device plugin has registered the cards."""
        return node(
            name, *self.cards, cpu=self.cpu, memory=self.memory, labels=self.selector, taints=[GPU_TAINT]
        )

    def template(self, name: str) -> Json:
        """As the cloud's catalogue has it: with a GPU for each card, where HAMi's plugin offers ten."""
        bare = node(name, cpu=self.cpu, memory=self.memory, labels=self.selector, taints=[GPU_TAINT])
        bare["status"]["allocatable"][GPU] = str(len(self.cards))
        return bare


class Pace(NamedTuple):
    """The longest that an autoscaler takes, in seconds, with the flags that it was given."""

    # From a pod's being unschedulable to the launch of a machine.
    to_launch: float
    # From a node's being unneeded to its removal.
    to_remove: float


# Runs an autoscaler for these pools, each of which starts empty. Its cloud creates each `Node` with the
# pool's labels and taint, and with no cards: `Machines` plays what runs on them.
Autoscaler = Callable[[Api, Sequence[Pool]], AbstractAsyncContextManager[Pace]]
