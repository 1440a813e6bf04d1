"""The node pools as they stand: their nodes, those on their way, and what a new one would be like."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from extender.devices.pool_shape import described_node
from extender.engine.view import EngineView
from extender.engine.work import Work
from extender.explain.capacity.shapes import find_shapes, new_node
from extender.explain.nodes import domain_levels
from extender.ledger.allocation import Kind
from extender.ledger.node_state import NodeState
from extender.model import names
from extender.model.node import NodeFacts
from extender.model.node_pools import NodePool
from extender.model.rules import NodeRules
from extender.model.selectors import has_labels

# With one of these, a young node is not starting but going, or is closed on purpose.
_CLOSING_TAINTS = (names.UNSCHEDULABLE, *names.REMOVAL_TAINTS)
_MOST_SHAPES = 4


@dataclass
class Pool:
    spec: NodePool
    # Every node that its selector matches. Their states are copies.
    nodes: list[NodeState] = field(default_factory=list)
    # Empty while it has no sound node and no `shape`.
    shapes: list[NodeFacts] = field(default_factory=list)
    # By name, the young nodes that take no GPU pod yet, each as it will be.
    starting: dict[str, NodeFacts] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return str(self.spec)

    @property
    def taint_keys(self) -> set[str]:
        """Those of a new node."""
        return {taint.key for like in self.shapes for taint in new_node(like, 0).taints}

    @cached_property
    def empty(self) -> set[str]:
        """The nodes on which no GPU pod runs."""
        return {node.name for node in self.nodes if not _is_in_use(node)}


def read_pools(
    engine: EngineView,
    created: Mapping[str, float],
    rules: Collection[NodeRules],
    last_shapes: Mapping[str, list[NodeFacts]],
    now: float,
) -> Work[list[Pool]]:
    """A node of several pools gives its shape to the first. `last_shapes` are for pools that have emptied."""
    settings, pools = engine.settings, [Pool(each) for each in engine.settings.node_pools]
    own: dict[str, list[NodeState]] = {each.name: [] for each in pools}
    for node in engine.ledger.nodes.copy():
        yield None
        among = [each for each in pools if node.facts and has_labels(node.facts.labels, each.spec.selector)]
        for pool in among:
            pool.nodes.append(node.copy())
        if among:
            own[among[0].name].append(among[0].nodes[-1])
    for pool in pools:
        with_cards = [node for node in own[pool.name] if node.cards]
        live = yield from find_shapes(with_cards, rules, len(domain_levels(settings)))
        described = [described_node(pool.spec, pool.spec.shape, settings)] if pool.spec.shape else []
        pool.shapes = live[:_MOST_SHAPES] or last_shapes.get(pool.name) or described
        for number, node in enumerate(own[pool.name] if pool.shapes else ()):
            is_young = now < created.get(node.name, 0) + settings.timeouts.scale_up
            if is_young and node.facts and _is_starting(node, node.facts, fresh := _fresh(pool, number)):
                pool.starting[node.name] = _started(node.facts, fresh)
    return pools


def shapes_of_empty_pools(engine: EngineView, nodes: Collection[NodeState]) -> dict[str, NodeFacts]:
    """By pool. No node tells what these have."""
    return {
        str(pool): described_node(pool, pool.shape, engine.settings)
        for pool in engine.settings.node_pools
        if pool.shape
        and not any(n.cards and n.facts and has_labels(n.facts.labels, pool.selector) for n in nodes)
    }


def _fresh(pool: Pool, number: int) -> NodeFacts:
    """Numbered apart from the nodes that would be bought."""
    return new_node(pool.shapes[0], -1 - number)


def _is_in_use(node: NodeState) -> bool:
    return any(each.uses and each.kind is Kind.BOUND for each in node.allocations.values())


def _is_starting(node: NodeState, facts: NodeFacts, fresh: NodeFacts) -> bool:
    keys = {each.key for each in facts.taints if each.effect != "PreferNoSchedule"}
    is_closed = facts.cards_refusal is not None or bool(keys - {each.key for each in fresh.taints})
    return is_closed and not _is_in_use(node) and keys.isdisjoint(_CLOSING_TAINTS)


def _started(facts: NodeFacts, fresh: NodeFacts) -> NodeFacts:
    if facts.cards_refusal is None:
        return replace(facts, taints=fresh.taints)
    return replace(fresh, name=facts.name, labels=fresh.labels | facts.labels, path=facts.path or fresh.path)
