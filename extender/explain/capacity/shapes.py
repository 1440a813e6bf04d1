"""The shapes of node that a cluster has, and how many more of one the waiting pods need."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from extender.engine.work import Work
from extender.explain.capacity.model import Model, Waiter
from extender.explain.wording import host_amount
from extender.ledger.allocation import Allocation
from extender.ledger.ledger import Ledger
from extender.model import names
from extender.model.node import NodeFacts
from extender.model.rules import NodeRules
from extender.model.words import listed
from extender.placement.rules import admits

# They tell of one node's state, which a new one would not share.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/disrupted",
)
_GIBIBYTE = 2**30
# More waiters than this will not all find room in what the others give up.
_MOST_LEFT = 8


class Need(NamedTuple):
    # With one fewer, some pod is left waiting.
    nodes: int
    # So many are enough in whatever order kube-scheduler brings the pods.
    in_any_order: int
    helped: list[Waiter]


def find_shapes(ledger: Ledger, rules: Collection[NodeRules], depth: int) -> Work[list[NodeFacts]]:
    """One sound node of each shape, from the domain with the most room, the commonest shape first.

    Nodes differ in shape by their cards, CPU or memory, or by which of the pods' `rules` admit them.
    """
    free, alike = Counter[object](), dict[object, list[NodeFacts]]()
    for node in ledger.nodes.copy():
        yield None
        facts = node.facts
        if facts is None or (facts.cards and facts.cards_refusal) or any(card.closed for card in facts.cards):
            continue
        fresh = new_node(facts, 0)
        cards = tuple(card.kind for card in facts.cards)
        size = facts.allocatable.get("cpu"), round(facts.allocatable.get("memory", 0) / _GIBIBYTE)
        alike.setdefault((cards, size, *(admits(fresh, each) for each in rules)), []).append(facts)
        room = sum(card.memory - load.memory for card, load in zip(node.cards, node.loads, strict=True))
        free[facts.path and facts.path[:depth]] += room

    def merit(facts: NodeFacts) -> tuple[bool, bool, int]:
        is_as_new = not any(taint.key.startswith(_PASSING_TAINTS) for taint in facts.taints)
        return is_as_new, facts.path is not None, free[facts.path and facts.path[:depth]]

    return [max(nodes, key=merit) for nodes in sorted(alike.values(), key=len, reverse=True)]


def new_node(like: NodeFacts, number: int) -> NodeFacts:
    """With the same labels, and so in the same rack. No real node can have its name."""
    name = f"{like.name}+{number:07}"
    hostname = like.labels.get(names.HOSTNAME)
    return replace(
        like,
        name=name,
        cards=tuple(replace(card, uuid=f"{card.uuid}+{number}") for card in like.cards),
        labels=like.labels | {names.HOSTNAME: name},
        taints=tuple(taint for taint in like.taints if not taint.key.startswith(_PASSING_TAINTS)),
        path=(*like.path[:-1], name) if like.path and like.path[-1] == hostname else like.path,
    )


def describe_shape(facts: NodeFacts) -> str:
    cards = Counter((card.model, card.memory) for card in facts.cards)
    parts = [f"{count} x {model} ({memory} MiB)" for (model, memory), count in cards.items()]
    memory = round(facts.allocatable.get("memory", 0) / _GIBIBYTE)
    return listed([*parts, host_amount("cpu", facts.allocatable.get("cpu", 0)), f"{memory} GiB of memory"])


@dataclass
class Purchase:
    """Tries nodes of one shape on the model, and leaves that as it found it."""

    _model: Model
    _like: NodeFacts
    _nodes: list[str] = field(default_factory=list)
    _allocations: list[Allocation] = field(default_factory=list)
    _made: int = 0
    _most: int = 0

    def needed(self, waiters: Sequence[Waiter]) -> Work[Need]:
        with self._model.trial():
            helped = yield from self._add_as_needed(waiters)
        count = len(self._nodes)
        yield from self._undo()
        count = sure = yield from self._fewest_to_hold(count, helped)
        while count > 1 and (yield from self._suffice(count - 1, helped, brought=True)):
            count -= 1
        return Need(count, sure, helped)

    def _fewest_to_hold(self, guess: int, waiters: Sequence[Waiter]) -> Work[int]:
        """Nodes that are all there from the start may be filled in another way than those of the guess."""
        if (yield from self._suffice(guess, waiters)):
            while guess > 1 and (yield from self._suffice(guess - 1, waiters)):
                guess -= 1
            return guess
        too_few, enough = guess, max(guess, sum(len(waiter.members) for waiter in waiters))
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            is_enough = yield from self._suffice(middle, waiters)
            too_few, enough = (too_few, middle) if is_enough else (middle, enough)
        return enough

    def _add_as_needed(self, waiters: Sequence[Waiter]) -> Work[list[Waiter]]:
        helped = []
        for waiter in waiters:
            yield None
            if not (allocations := self._model.place(waiter)):
                before = len(self._nodes)
                yield from self._add(len(waiter.members))
                allocations = self._model.place(waiter)
                for name in set(self._nodes[before:]) - {allocation.node for allocation in allocations}:
                    self._nodes.remove(name)
                    self._model.ledger.remove_node(name)
            self._allocations += allocations
            helped += [waiter] if allocations else []
        return helped

    def _suffice(self, count: int, waiters: Sequence[Waiter], *, brought: bool = False) -> Work[bool]:
        """Whether the queue can hold room for all at once; with `brought`, whether all get it in the end."""
        yield from self._add(count)
        held, left = dict[Waiter, list[Allocation]](), []
        with self._model.trial():
            for waiter in waiters:
                yield None
                held[waiter] = self._model.place(waiter)
                left += [] if held[waiter] else [waiter]
                if len(left) > _MOST_LEFT * brought:
                    break
            else:
                left = yield from self._bring(held, left)
        self._allocations += (allocation for allocations in held.values() for allocation in allocations)
        yield from self._undo()
        return not left

    def _bring(self, held: dict[Waiter, list[Allocation]], left: list[Waiter]) -> Work[list[Waiter]]:
        """A pod is placed again when kube-scheduler brings it. Room that it gives up goes to those `left`."""
        for waiter, before in held.items():
            yield None
            self._model.observe(waiter)
            if before and left:
                held[waiter] = yield from self._model.place_again(waiter, before, self._nodes)
                for other in left if _places(held[waiter]) != _places(before) else ():
                    yield None
                    held[other] = self._model.place(other)
                left = [other for other in left if not held[other]]
        return left

    def _add(self, count: int) -> Work[None]:
        for _ in range(count):
            self._made += 1
            self._model.ledger.set_node(facts := new_node(self._like, self._made))
            self._nodes.append(facts.name)
            self._most = max(self._most, len(self._nodes))
            yield None

    def _undo(self) -> Work[None]:
        while self._allocations:
            self._model.drop([self._allocations.pop()])
            yield None
        # Ties go by row or by name. Rows that are freed from the top are given out in the names' order again.
        yield from self._add(self._most - len(self._nodes))
        self._nodes.sort(key=self._model.ledger.rows.__getitem__)
        while self._nodes:
            self._model.ledger.remove_node(self._nodes.pop())
            yield None


def _places(allocations: Iterable[Allocation]) -> set[object]:
    return {(allocation.node, allocation.uses) for allocation in allocations}
