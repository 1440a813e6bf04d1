"""Finds nodes, and sums their use by topology domain."""

import re
from collections import Counter, defaultdict
from operator import add

from extender.engine.view import EngineView
from extender.engine.work import Work
from extender.explain.fragmentation import fragmented_for_waiting
from extender.explain.nodes import (
    OVERBOOKED,
    UNLABELLED,
    domain_levels,
    domain_of,
    is_cordoned,
    is_gpu_node,
    is_unreachable,
    stranded_memory,
    warnings_of,
)
from extender.explain.privacy import EVERYONE, Viewer
from extender.explain.reports import DomainReport, Summary, Usage
from extender.explain.scale_ups import asked_report
from extender.ledger.allocation import Kind
from extender.ledger.node_state import NodeState

_NUMBER = re.compile(r"[0-9]+")


def find_nodes(
    engine: EngineView,
    *,
    domain: str | None = None,
    search: str = "",
    gpu_only: bool = False,
    viewer: Viewer = EVERYONE,
) -> Work[list[str]]:
    """The names of the matching nodes, by domain and then by name."""
    depth, search = len(domain_levels(engine.settings)), search.lower()
    found = {}
    for node in engine.ledger.nodes.copy():
        yield None
        if node.facts is None or (gpu_only and not is_gpu_node(node)) or not _is_within(node, domain, depth):
            continue
        if not search or _mentions(node, depth, search, viewer):
            found[_sort_key(domain_of(node, depth) or "", node.name)] = node.name
    return [found[key] for key in sorted(found)]


def summarise(engine: EngineView, domain: str | None) -> Work[Summary]:
    """The use of the domain, or of the cluster, and of each domain one level below it."""
    levels = domain_levels(engine.settings)
    above = 0 if domain is None else len(levels) if domain == UNLABELLED else domain.count("/") + 1
    level = levels[above] if above < len(levels) else None
    whole, parts = _Tally(), defaultdict[str, _Tally](_Tally)
    within = []
    for node in engine.ledger.nodes.copy():
        yield None
        if is_gpu_node(node) and _is_within(node, domain, len(levels)):
            within.append(node.name)
            figures, faults = _figures(node), warnings_of(node)
            whole.count(figures, faults)
            if level is not None:
                parts[domain_of(node, above + 1) or ""].count(figures, faults)
    keyed = {}
    for name, part in parts.items():
        yield None
        keyed[_sort_key(name)] = DomainReport(name, Usage(*part.figures), dict(part.faults))
    return Summary(
        fragmented_memory=(yield from fragmented_for_waiting(engine, None if domain is None else within)),
        asked=[asked_report(each, []) for each in engine.scale_ups.current],
        stale=engine.role.stale,
        scheduler=engine.settings.scheduler_name,
        role="shadow" if engine.role.shadow else "leader" if engine.role.active else "standby",
        waiting=len(engine.waiting),
        holds=len(engine.ledger.holds),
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


def _figures(node: NodeState) -> tuple[int, ...]:
    """The node's part of a `Usage`, in the order of its fields."""
    cards = idle = memory = used_memory = cores = used_cores = 0
    is_open = not (is_cordoned(node) or is_unreachable(node)) and node.cards_refusal() is None
    for card, load in zip(node.cards, node.reporter.loads(), strict=True):
        cards += card.is_physical
        idle += is_open and card.is_physical and not load.slots and card.closed is None
        memory, cores = memory + card.memory, cores + card.cores
        # A preemptor's room overlaps its victims, and must not count as more than the card has.
        used_memory += min(load.memory, card.memory)
        used_cores += min(load.cores, card.cores)
    return (1, cards, idle, memory, used_memory, sum(stranded_memory(node)), cores, used_cores)


def _is_within(node: NodeState, domain: str | None, depth: int) -> bool:
    if domain is None:
        return True
    own = domain_of(node, depth)
    return own is not None and f"{own}/".startswith(f"{domain}/")


def _mentions(node: NodeState, depth: int, search: str, viewer: Viewer) -> bool:
    """All that the dashboard shows of the node in words."""
    domain, warnings, reporter = domain_of(node, depth) or "", warnings_of(node), node.reporter
    words = [node.name, domain, domain.replace("/", " / "), *warnings]
    words += ["over-booked"] * (OVERBOOKED in warnings)
    if (refusal := node.cards_refusal() or node.flow.paused) is not None:
        words.append(viewer.text(str(refusal)))
    words += node.facts.warnings if node.facts else ()
    for at, card in enumerate(node.cards):
        fields = reporter.card_fields(card, at)
        words += [f"{card.model} {card.uuid}", *fields.get("room", ()), fields.get("resource", "")]
        words.append(f"stock {fields['unit']}" if "resource" in fields else "MIG" if fields else "shared")
    for each in (each for each in node.allocations.values() if each.uses or each.unreadable):
        words += [str(each.pod)] * viewer.sees(each.pod.namespace)
        words += [f"held: {each.kind}"] * (each.kind is not Kind.BOUND)
    return search in "\n".join(words).lower()


def _sort_key(domain: str, name: str = "") -> str:
    """Puts node-2 before node-10, and the unlabelled last. Distinct names get distinct keys."""
    text = f"{domain}\0{name}"
    return f"{domain == UNLABELLED:d}{_NUMBER.sub(lambda number: number[0].zfill(12), text)}\0{text}"
