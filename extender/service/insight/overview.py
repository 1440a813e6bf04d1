"""Finds nodes and waiting pods, and sums the nodes' use by topology domain."""

import re
from collections import Counter, defaultdict
from operator import add

from extender.ledger.node_state import NodeState
from extender.service.insight.nodes import (
    UNLABELLED,
    domain_levels,
    domain_of,
    faults_of,
    is_gpu_node,
    stranded_memory,
)
from extender.service.insight.reports import DomainReport, Summary, Usage
from extender.service.pacing import paced
from extender.service.pending import Pending
from extender.service.state import State

_NUMBER = re.compile(r"[0-9]+")


async def find_nodes(
    state: State, *, domain: str | None = None, search: str = "", gpu_only: bool = False
) -> list[str]:
    """The names of the matching nodes, by domain and then by name."""
    depth, search = len(domain_levels(state.settings)), search.lower()
    found = {}
    async for node in paced(state.ledger.nodes.copy()):
        if node.facts is None or (gpu_only and not is_gpu_node(node)) or not _is_within(node, domain, depth):
            continue
        if not search or _mentions(node, search):
            found[_sort_key(domain_of(node, depth) or "", node.name)] = node.name
    return [found[key] for key in sorted(found)]


async def find_waiting(state: State, search: str) -> list[Pending]:
    """The matching pods that are not bound yet, in the order that they were first seen."""
    entries, search = list(state.pending.by_uid.values()), search.lower()
    return (
        [entry async for entry in paced(entries) if search in str(entry.facts).lower()] if search else entries
    )


async def summarise(state: State, domain: str | None) -> Summary:
    """The use of the domain, or of the cluster, and of each domain one level below it."""
    levels = domain_levels(state.settings)
    above = 0 if domain is None else len(levels) if domain == UNLABELLED else domain.count("/") + 1
    level = levels[above] if above < len(levels) else None
    whole, parts = _Tally(), defaultdict[str, _Tally](_Tally)
    async for node in paced(state.ledger.nodes.copy()):
        if is_gpu_node(node) and _is_within(node, domain, len(levels)):
            figures, faults = _figures(node), [fault.value for fault in faults_of(node)]
            whole.count(figures, faults)
            if level is not None:
                parts[domain_of(node, above + 1) or ""].count(figures, faults)
    keyed = {_sort_key(name): parts[name].report(name) async for name in paced(parts)}
    return Summary(
        stale=state.why_not_ready(),
        scheduler=state.settings.scheduler_name,
        role="shadow" if state.shadow else "leader" if state.active else "standby",
        waiting=len(state.pending.by_uid),
        holds=len(state.ledger.holds),
        usage=Usage(*whole.figures),
        faults=dict(whole.faults),
        level=level,
        domains=[keyed[key] for key in sorted(keyed)],
    )


class _Tally:
    def __init__(self) -> None:
        self.figures = (0,) * len(Usage.__struct_fields__)
        self.faults = Counter[str]()

    def count(self, figures: tuple[int, ...], faults: list[str]) -> None:
        self.figures = tuple(map(add, self.figures, figures))
        if faults:
            self.faults.update(faults)

    def report(self, name: str) -> DomainReport:
        return DomainReport(name, Usage(*self.figures), dict(self.faults))


def _figures(node: NodeState) -> tuple[int, ...]:
    """The node's part of a `Usage`, in the order of its fields."""
    idle = memory = used_memory = cores = used_cores = 0
    for card, load in zip(node.cards, node.loads, strict=True):
        idle += not load.slots and card.closed is None
        memory, cores = memory + card.memory, cores + card.cores
        # A preemptor's room overlaps its victims, and must not count as more than the card has.
        used_memory += min(load.memory, card.memory)
        used_cores += min(load.cores, card.cores)
    return (1, len(node.cards), idle, memory, used_memory, sum(stranded_memory(node)), cores, used_cores)


def _is_within(node: NodeState, domain: str | None, depth: int) -> bool:
    if domain is None:
        return True
    own = domain_of(node, depth)
    return own is not None and f"{own}/".startswith(f"{domain}/")


def _mentions(node: NodeState, search: str) -> bool:
    words = [node.name, *faults_of(node)]
    words += [f"{card.model} {card.uuid}" for card in node.cards]
    words += [f"{claim.pod.namespace}/{claim.pod.name}" for claim in node.claims.values() if claim.uses]
    return search in "\n".join(words).lower()


def _sort_key(domain: str, name: str = "") -> str:
    """Puts node-2 before node-10, and the unlabelled last. Distinct names get distinct keys."""
    text = f"{domain}\0{name}"
    return f"{domain == UNLABELLED:d}{_NUMBER.sub(lambda number: number[0].zfill(12), text)}\0{text}"
