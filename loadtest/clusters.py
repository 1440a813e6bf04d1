"""Generated clusters of 8-card nodes, unevenly booked."""

import itertools
import random
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from dev.objects import ASSIGNED_NODE, Json, already_bound, card, gpu_pod, node, with_metadata
from extender.model.guards import POD_GUARDS
from loadtest.workload import Demand, Mix

CARDS = 8
CARD_MEMORY = 81920
_NODES_PER_RACK, _NODES_PER_BLOCK = 20, 500
_REPLICAS = 20
# Ordinary pods for which a `FullFleet` still has room.
SMALL_SHARES = Mix("small shares", [Demand(1, percent) for percent in range(5, 30, 5)])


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

    def write_dump(self, path: Path, *more: Json) -> Path:
        """For `serve --cluster`."""
        items = b",".join(orjson.dumps(each) for kind in (self.nodes(), self.pods(), more) for each in kind)
        path.write_bytes(b'{"kind":"List","items":[%b]}' % items)
        return path


class FullFleet(Fleet):
    """Each card has a large pod. Two on each node also have a small one, of a lower priority."""

    LARGE, SMALL = 100, 0

    @classmethod
    def of(cls, size: int) -> "FullFleet":
        return cls(size, size * (CARDS + 2))

    def pods(self) -> Iterator[Json]:
        for share in self._shares():
            is_large = share[0] % (CARDS + 2) < CARDS
            yield _tenant(*share, priority=self.LARGE if is_large else self.SMALL)

    def _shares(self) -> Iterator[tuple[int, str, int, int, int]]:
        chance, numbers = random.Random(1), itertools.count()
        for name in self.names():
            shared = chance.sample(range(CARDS), 2)
            for index in range(CARDS):
                memory = 1000 * chance.randrange(45 if index in shared else 47, 70)
                yield next(numbers), name, index, memory, 40
            for index in shared:
                yield next(numbers), name, index, 1000 * chance.randrange(2, 8), 10


def team_settings(count: int, cards: int) -> Json:
    """The namespaces `team-0` and on, each with a weight, an equal guarantee, and a cap that is far off."""
    limits = {"all": {"guarantee": cards // count, "cap": cards // 2}}
    return {
        f"team-{at}": {"namespaces": [f"team-{at}"], "weight": 1 + at % 3, "cards": limits}
        for at in range(count)
    }


def _tenant(number: int, node_name: str, index: int, memory: int, cores: int, **spec: Any) -> Json:
    app = f"model-{number // _REPLICAS}"
    unbound = gpu_pod(
        f"{app}-7d9c6b5f48-{number:06}",
        memory,
        cores=cores,
        cpu=f"{250 * (1 + number % 4)}m",
        namespace=f"team-{number // _REPLICAS % 200}",
        uid=str(uuid.UUID(int=number)),
        **spec,
    )
    labels = {"app": app, "pod-template-hash": "7d9c6b5f48", ASSIGNED_NODE: node_name}
    # With all that the service would otherwise write to it first.
    placed = already_bound(unbound, node_name, (index, memory, cores))
    bound = with_metadata(placed, labels=labels, annotations=POD_GUARDS)
    return bound | {"status": {"phase": "Running"}}
