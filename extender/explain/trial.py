"""Tries a waiting pod on every node by the fit rule, and keeps what an explanation needs."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from extender.engine.engine import Engine
from extender.engine.pending import PendingPod
from extender.engine.work import Work
from extender.explain import wording
from extender.explain.nearness import Miss, measure, most_free_memory
from extender.explain.what_ifs import WhatIfs
from extender.ledger.node_state import NodeState
from extender.ledger.views import as_seen_by
from extender.model.allocation import Grants, peak_use
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.model.selectors import untolerated, wants_node
from extender.placement.fit import fit, fits
from extender.placement.rules import rules_for

# kube-scheduler refuses a node for these too, so they are why it was not offered.
_SHARED_REASONS = (Reason.NODE_UNREGISTERED, Reason.NODE_NO_POD_SLOT, Reason.NODE_RESOURCE)


@dataclass(frozen=True, slots=True)
class Near:
    # A copy, as it was when it was tried.
    node: NodeState
    miss: Miss
    refusal: Refusal


@dataclass(slots=True)
class Trial:
    # Without the quota, which is judged apart so that it hides no other cause.
    request: Request
    what_ifs: WhatIfs
    tried: int = 0
    fitting: list[str] = field(default_factory=list)
    # The names of the nodes that refuse, by reason.
    refusing: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    quota_refusal: Refusal | None = None
    # Where only the quota is in the way: the least MiB and cores that the pod would book, and the node.
    over_quota: tuple[int, int, str] | None = None
    # By reason, a node with room that kube-scheduler's own rules keep the pod from.
    barred: dict[str, str] = field(default_factory=dict)
    nearest: Near | None = None
    # The nearest of the nodes that could hold the pod if they were empty.
    nearest_emptied: Near | None = None
    most_free: int = 0


def try_everywhere(engine: Engine, entry: PendingPod, request: Request) -> Work[Trial]:
    limited = engine.placer.under_quota(entry.facts, request)
    trial = Trial(request, WhatIfs(limited))
    offered = entry.candidates.mask(engine.ledger).tolist() if entry.candidates is not None else None
    broken = _broken_rules(engine, entry)
    for row, node in enumerate(engine.ledger.nodes.copy()):
        yield None
        if node.facts is None:
            continue
        trial.tried += 1
        if entry.uid in node.claims or engine.ledger.yielding:
            node = as_seen_by(engine.ledger, [entry.facts], node=node.name).node(node.name)
        bar = _bar(entry, node, None if offered is None else offered[row])
        if broken and (rule := broken[row]) and bar in (None, wording.NOT_OFFERED):
            bar = rule.reason.value
        outcome = fit(node, limited)
        if bar is not None:
            _note_barred(trial, node, bar, outcome)
        elif isinstance(outcome, Refusal):
            _note_refusal(trial, node, outcome)
        else:
            trial.fitting.append(node.name)
    return trial


def _broken_rules(engine: Engine, entry: PendingPod) -> list[Refusal | None]:
    """Each row's refusal by a rule between pods, or None. Empty if no rule concerns the pod."""
    rules = rules_for(as_seen_by(engine.ledger, [entry.facts]), entry.facts)
    return (
        [] if rules is None or rules.unknown else rules.refusals(np.arange(len(engine.ledger.nodes))).tolist()
    )


def _bar(entry: PendingPod, node: NodeState, offered: bool | None) -> str | None:
    """Why kube-scheduler keeps the pod from the node. `offered` is None if it has made no offer."""
    if offered or node.facts is None:
        return None
    spec = entry.pod.spec
    if not wants_node(spec, node.name, node.facts.labels):
        return wording.SELECTOR_MISMATCH
    if untolerated(node.facts.taints, spec.tolerations, soft=False):
        return wording.TAINTED
    return None if offered is None else wording.NOT_OFFERED


def _note_barred(trial: Trial, node: NodeState, bar: str, outcome: Grants | Refusal) -> None:
    if not isinstance(outcome, Refusal):
        trial.barred.setdefault(bar, node.name)
    elif bar == wording.NOT_OFFERED and outcome.reason in _SHARED_REASONS:
        _note_refusal(trial, node, outcome)
        return
    trial.refusing[bar].append(node.name)


def _note_refusal(trial: Trial, node: NodeState, refusal: Refusal) -> None:
    for reason in refusal.reasons:
        trial.refusing[reason.value].append(node.name)
    if refusal.reason is Reason.QUOTA:
        trial.quota_refusal = trial.quota_refusal or refusal
        outcome = fit(node, trial.request)
        if not isinstance(outcome, Refusal):
            uses = peak_use(outcome)
            booked = (sum(node.memory_of(use) for use in uses), sum(use.cores for use in uses), node.name)
            trial.over_quota = min(trial.over_quota or booked, booked)
            return
        refusal = outcome
    if trial.fitting:
        return
    trial.what_ifs.consider(node)
    if not trial.request.asks or node.cards_refusal() is None:
        _note_nearness(trial, node, refusal)


def _note_nearness(trial: Trial, node: NodeState, refusal: Refusal) -> None:
    request = trial.request
    miss = measure(node, request)
    if miss is None:
        return
    if request.asks:
        trial.most_free = max(trial.most_free, most_free_memory(node, request))
    if trial.nearest is None or miss.gap < trial.nearest.miss.gap:
        trial.nearest = Near(node.copy(), miss, refusal)
    best = trial.nearest_emptied
    # Leaving cards out never narrows the gap, so most nodes need no second look.
    if best is None or miss.gap < best.miss.gap:
        miss = measure(node, request, when_emptied=True)
        is_nearer = miss is not None and (best is None or miss.gap < best.miss.gap)
        if miss is not None and is_nearer and fits(NodeState(node.name, node.facts), request):
            trial.nearest_emptied = Near(node.copy(), miss, refusal)
