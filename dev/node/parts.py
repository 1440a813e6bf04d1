"""What a scenario needs of a node's kubelet and device plugin, whether they are real or not."""

import time
from dataclasses import dataclass, field
from typing import Protocol

CARDS = 8
CARD_MEMORY = 16000
CARD_SLOTS = 10


@dataclass(frozen=True)
class Launch:
    """A container, as the kubelet asked for it to be created."""

    pod_uid: str
    container: str
    env: dict[str, str]
    at: float = field(default_factory=time.monotonic)


class Program(Protocol):
    async def start(self) -> None: ...

    async def kill(self) -> None:
        """kill -9."""


class NodeKubelet(Program, Protocol):
    launches: list[Launch]

    async def until_ready(self) -> None:
        """Waits until the node is Ready, with its GPUs allocatable."""


class NodePlugin(Program, Protocol):
    def pause(self) -> None:
        """As SIGSTOP does."""

    def resume(self) -> None: ...

    def fail_card(self, index: int) -> None:
        """The driver reports a fatal error on that card."""
