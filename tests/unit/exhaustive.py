"""Small random clusters and groups, and an exhaustive search that shares no code with the planner.

`python -m tests.unit.exhaustive` prints how often the planner misses a plan that exists.
"""

import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations, product

from dev.objects import CARD_POLICY, card, container, node, pod
from extender.model.group import Slices
from tests.unit.gangs import ANYWHERE, IN_BLOCK, IN_RACK, NEAR_RACK, cluster, gang_of, planner_for
from tests.unit.ledgers import running


@dataclass(frozen=True)
class Shape:
    # For each GPU container: cards, MiB and cores.
    asks: tuple
    cpu: int
    port: int | None
    policy: str

    def manifest(self, name, **fields):
        gpu = [
            container(f"c{i}", gpus=n, gpumem=mib, cores=cores) for i, (n, mib, cores) in enumerate(self.asks)
        ]
        plain = container("plain", cpu=self.cpu, host_port=self.port)
        return pod(name, *gpu, plain, annotations={CARD_POLICY: self.policy}, **fields)


@dataclass
class Case:
    # What is free: (node, "cpu"), (node, "pods"), and (node, card index, "memory" | "cores" | "slots").
    free: dict = field(default_factory=dict)
    cards: dict = field(default_factory=dict)
    paths: dict = field(default_factory=dict)
    objects: list = field(default_factory=list)
    shapes: list = field(default_factory=list)
    offers: dict = field(default_factory=dict)
    topology: object = IN_RACK
    slices: Slices | None = None

    def gang(self, ledger, **fields):
        pods = [shape.manifest(f"m{rank}", **fields) for rank, shape in enumerate(self.shapes)]
        return gang_of(ledger, pods, self.topology, slices=self.slices, offers=self.offers)


def random_case(seed, *, mixed):
    rng, case = random.Random(seed), Case()
    for number in range(rng.randint(2, 5)):
        _add_node(case, rng, f"n{number}")
    kinds = [_random_shape(rng) for _ in range(rng.randint(2, 3) if mixed else 1)]
    case.shapes = kinds + [rng.choice(kinds) for _ in range(rng.randint(1, 6 - len(kinds)))]
    case.topology = rng.choice([IN_RACK, IN_BLOCK, IN_BLOCK, NEAR_RACK, ANYWHERE])
    if case.topology is not IN_RACK and rng.random() < 0.3:
        case.slices = Slices(1, rng.randint(2, min(3, len(case.shapes))))
    if rng.random() < 0.3:
        names = list(case.paths)
        case.offers = {
            rank: rng.sample(names, len(names) - rng.randint(0, 1)) for rank in range(len(case.shapes))
        }
    return case


def _add_node(case, rng, name):
    block, rack, cpu, pods = rng.choice("xxy"), rng.choice("ab"), rng.randint(2, 8), rng.randint(2, 7)
    cards = [card(rng.choice([8, 12, 16]) * 1000, slots=rng.randint(2, 4)) for _ in range(rng.randint(1, 3))]
    case.objects.append(node(name, *cards, block=block, rack=rack, cpu=cpu, pods=pods))
    case.paths[name], case.cards[name] = (block, rack), len(cards)
    case.free |= {(name, "cpu"): cpu, (name, "pods"): pods}
    for index, each in enumerate(cards):
        mib, cores = rng.choice([(0, 0), (0, 0), (3000, 20), (6000, 50)])
        if mib and case.free[name, "pods"]:
            case.objects.append(running(f"old-{name}-{index}", name, mib, cores, card=index))
            case.free[name, "pods"] -= 1
        else:
            mib = cores = 0
        left = {"memory": each["devmem"] - mib, "cores": 100 - cores, "slots": each["count"] - bool(mib)}
        case.free |= {(name, index, what): amount for what, amount in left.items()}


def _random_shape(rng):
    asks = [
        (rng.choice([1, 1, 1, 2]), rng.randint(2, 9) * 1000, rng.choice([5, 20, 45]))
        for _ in range(rng.choice([0, 1, 1, 1, 1, 2]))
    ]
    port = rng.choice([None] * 7 + [9000])
    return Shape(tuple(asks), rng.randint(0, 3), port, rng.choice(["binpack", "spread"]))


def _needs(shape, name, picks):
    needs = Counter({(name, "cpu"): shape.cpu, (name, "pods"): 1})
    for (_, mib, cores), indexes in zip(shape.asks, picks, strict=True):
        for index in indexes:
            needs.update(
                {(name, index, "memory"): mib, (name, index, "cores"): cores, (name, index, "slots"): 1}
            )
    return needs


def _may_join(case, nodes, name):
    """Whether the next rank may take this node, resources aside."""
    rank = len(nodes)
    shape, path = case.shapes[rank], case.paths[name]
    depth = case.topology.level + 1 if case.topology.mode == "required" else 0
    mates = nodes[rank - rank % case.slices.size :] if case.slices else []
    return (
        name in case.offers.get(rank, case.paths)
        and all(case.paths[other][:depth] == path[:depth] for other in nodes)
        and all(case.paths[other] == path for other in mates)
        and not (
            shape.port and any(other == name and s.port for other, s in zip(nodes, case.shapes, strict=False))
        )
    )


def fits_somehow(case, free=None, nodes=(), failed=None):
    free, failed = free or case.free, set() if failed is None else failed
    if len(nodes) == len(case.shapes):
        return True
    if (state := (nodes, tuple(free.values()))) in failed:
        return False
    shape = case.shapes[len(nodes)]
    for name in filter(lambda name: _may_join(case, nodes, name), case.paths):
        for picks in product(*(combinations(range(case.cards[name]), ask[0]) for ask in shape.asks)):
            left = {key: free[key] - amount for key, amount in _needs(shape, name, picks).items()}
            if min(left.values()) >= 0 and fits_somehow(case, free | left, (*nodes, name), failed):
                return True
    failed.add(state)
    return False


def is_sound(case, allocations):
    by_name, used, nodes = {allocation.pod.name: allocation for allocation in allocations}, Counter(), []
    for rank, shape in enumerate(case.shapes):
        allocation = by_name[f"m{rank}"]
        picks = [{int(use.uuid.rpartition("-")[2]) for use in grant.cards} for grant in allocation.grants]
        given = tuple(
            (len(p), g.cards[0].memory, g.cards[0].cores)
            for p, g in zip(picks, allocation.grants, strict=True)
        )
        if given != shape.asks or not _may_join(case, nodes, allocation.node):
            return False
        used.update(_needs(shape, allocation.node, picks))
        nodes.append(allocation.node)
    return len(allocations) == len(case.shapes) and all(
        amount <= case.free[key] for key, amount in used.items()
    )


def compare(seeds, *, mixed):
    """The seeds by outcome: planned, refused rightly, missed, or planned wrongly."""
    outcomes = {"planned": [], "refused": [], "missed": [], "unsound": []}
    for seed in seeds:
        case = random_case(seed, mixed=mixed)
        ledger = cluster(*case.objects)
        planner = planner_for(ledger, case.gang(ledger))
        if (allocations := planner.plan()) is not None:
            outcomes["planned" if is_sound(case, allocations) else "unsound"].append(seed)
        else:
            assert "pods fit" in planner.refusal(["block", "rack"]).detail
            outcomes["missed" if fits_somehow(case) else "refused"].append(seed)
    return outcomes


if __name__ == "__main__":
    for kind in ("identical", "mixed"):
        results = compare(range(10_000), mixed=kind == "mixed")
        print(kind, {outcome: len(seeds) for outcome, seeds in results.items()}, "missed:", results["missed"])
