"""The shapes of node that a cluster has."""

from collections import Counter
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from extender.engine.work import Work
from extender.explain.wording import host_amount
from extender.ledger.node_state import NodeState
from extender.model import names
from extender.model.node import NodeFacts
from extender.model.refusal import Reason
from extender.model.rules import NodeRules
from extender.model.words import listed
from extender.placement.rules import admits

_GIBIBYTE = 2**30


def find_shapes(
    nodes: Sequence[NodeState], rules: Collection[NodeRules], depth: int
) -> Work[list[NodeFacts]]:
    """One sound node of each shape, from the domain with the most room, the commonest shape first.

    Nodes differ in shape by their cards, CPU or memory, or by which of the pods' `rules` admit them.
    """
    free, alike = Counter[object](), dict[object, list[NodeFacts]]()
    for node in list(nodes):
        yield None
        facts = node.facts and uncordoned(node.facts)
        if facts is None or (facts.cards and facts.cards_refusal) or any(card.closed for card in facts.cards):
            continue
        fresh = new_node(facts, 0)
        cards = tuple(card.kind for card in facts.cards)
        size = facts.allocatable.get("cpu"), round(facts.allocatable.get("memory", 0) / _GIBIBYTE)
        alike.setdefault((cards, size, *(admits(fresh, each) for each in rules)), []).append(
            node.facts or facts
        )
        room = sum(card.memory - load.memory for card, load in zip(node.cards, node.loads, strict=True))
        free[facts.path and facts.path[:depth]] += room

    def merit(facts: NodeFacts) -> tuple[bool, bool, int]:
        is_as_new = not any(taint.key.startswith(names.PASSING_TAINTS) for taint in facts.taints)
        return is_as_new, facts.path is not None, free[facts.path and facts.path[:depth]]

    return [max(same, key=merit) for same in sorted(alike.values(), key=len, reverse=True)]


def uncordoned(facts: NodeFacts) -> NodeFacts:
    """With no cordon on the node, or on any of its cards."""
    cards = (
        replace(each, closed=None) if each.closed is Reason.CARD_CORDONED else each for each in facts.cards
    )
    taints = (each for each in facts.taints if each.key != names.UNSCHEDULABLE)
    return replace(facts, cards=tuple(cards), taints=tuple(taints))


def new_node(like: NodeFacts, number: int) -> NodeFacts:
    """With the same labels, and so in the same rack. No real node can have its name."""
    name = f"{like.name}+{number:07}"
    hostname = like.labels.get(names.HOSTNAME)
    return replace(
        like,
        name=name,
        cards=tuple(replace(card, uuid=f"{card.uuid}+{number}") for card in uncordoned(like).cards),
        labels=like.labels | {names.HOSTNAME: name},
        taints=tuple(taint for taint in like.taints if not taint.key.startswith(names.PASSING_TAINTS)),
        path=(*like.path[:-1], name) if like.path and like.path[-1] == hostname else like.path,
    )


def is_imagined(name: str) -> bool:
    return "+" in name


def describe_shape(facts: NodeFacts) -> str:
    cards = Counter((card.model, card.memory) for card in facts.cards)
    parts = [f"{count} x {model} ({memory} MiB)" for (model, memory), count in cards.items()]
    memory = round(facts.allocatable.get("memory", 0) / _GIBIBYTE)
    return listed([*parts, host_amount("cpu", facts.allocatable.get("cpu", 0)), f"{memory} GiB of memory"])
