"""Generated clusters of 8-card nodes, unevenly booked."""

import random
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import orjson

from tests.harness.objects import ASSIGNED_NODE, Json, already_bound, card, gpu_pod, node, with_metadata

CARDS = 8
CARD_MEMORY = 81920
_NODES_PER_RACK, _NODES_PER_BLOCK = 20, 500
_REPLICAS = 20


class Fleet(NamedTuple):
    """Each node has from none to all of its cards in use, and each of those is from 20% to 100% booked."""

    size: int
    bound: int

    @classmethod
    def of(cls, size: int) -> "Fleet":
        return cls(size, size * 6)

    @classmethod
    def crowded(cls, size: int) -> "Fleet":
        return cls(size, size * 30)

    def names(self) -> list[str]:
        return [f"gpu-node-{number:05}" for number in range(self.size)]

    def nodes(self) -> Iterator[Json]:
        cards = [card(CARD_MEMORY, model="NVIDIA A100-SXM4-80GB", numa=at // 4) for at in range(CARDS)]
        for number, name in enumerate(self.names()):
            block, rack = f"block-{number // _NODES_PER_BLOCK}", f"rack-{number // _NODES_PER_RACK}"
            yield node(name, *cards, cpu=128, memory="1Ti", block=block, rack=rack)

    def pods(self) -> Iterator[Json]:
        return (_tenant(*share) for share in self._shares())

    def booked_memory(self) -> int:
        return sum(memory for _, _, _, memory, _ in self._shares())

    def _shares(self) -> Iterator[tuple[int, str, int, int, int]]:
        """Each pod's number, node, card, MiB and cores."""
        chance = random.Random(1)
        busy = [(name, index) for name in self.names() for index in range(chance.randint(0, CARDS))]
        chance.shuffle(busy)
        for place, (name, index) in enumerate(busy):
            numbers, fill = range(place, self.bound, len(busy)), chance.uniform(0.2, 1)
            for number in numbers:
                share = fill / len(numbers) * chance.uniform(0.7, 1)
                yield number, name, index, int(share * CARD_MEMORY), int(share * 100)

    def write_dump(self, path: Path) -> Path:
        """For `serve --cluster`."""
        items = b",".join(orjson.dumps(each) for kind in (self.nodes(), self.pods()) for each in kind)
        path.write_bytes(b'{"kind":"List","items":[%b]}' % items)
        return path


def _tenant(number: int, node_name: str, index: int, memory: int, cores: int) -> Json:
    app = f"model-{number // _REPLICAS}"
    unbound = gpu_pod(
        f"{app}-7d9c6b5f48-{number:06}",
        memory,
        cores=cores,
        cpu=f"{250 * (1 + number % 4)}m",
        namespace=f"team-{number // _REPLICAS % 200}",
        uid=str(uuid.UUID(int=number)),
    )
    labels = {"app": app, "pod-template-hash": "7d9c6b5f48", ASSIGNED_NODE: node_name}
    bound = with_metadata(already_bound(unbound, node_name, (index, memory, cores)), labels=labels)
    return bound | {"status": {"phase": "Running"}}
