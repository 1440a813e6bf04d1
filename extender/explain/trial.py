"""Tries a waiting pod on every node by the fit rule, and keeps what an explanation needs."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from extender.engine.view import EngineView, PendingPod
from extender.engine.work import Work
from extender.explain import wording
from extender.explain.nearness import Miss, measure, most_free_memory
from extender.explain.what_ifs import WhatIfs
from extender.ledger.node_state import NodeState
from extender.ledger.usage import charge_of
from extender.ledger.views import as_seen_by
from extender.model import kube
from extender.model.grants import Grants, peak_use
from extender.model.names import NO_DEVICES
from extender.model.pod import has_hidden_needs
from extender.model.quota import Charge
from extender.model.refusal import CAPS, Refusal
from extender.model.request import Request
from extender.model.rules import node_rules
from extender.model.selectors import untolerated, wants_node
from extender.placement.fit import fit, fits
from extender.placement.rules import admitting, rules_for
from extender.placement.when_empty import least_booked

# kube-scheduler's message, without its count of nodes and its word on preemption.
_VERDICT = re.compile(
    r"(?:0/\d+ nodes are available: )?(.+?)\.?(?: (?:no new claims|preemption:).*)?", re.DOTALL
)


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
    # Where only the quota is in the way: the least that the pod would book, and the node.
    over_quota: tuple[Charge, str] | None = None
    # By reason, a node with room that kube-scheduler's own rules keep the pod from.
    barred: dict[str, str] = field(default_factory=dict)
    nearest: Near | None = None
    # The nearest of the nodes that could hold the pod if they were empty.
    nearest_emptied: Near | None = None
    most_free: int = 0
    # By node, where the pod would fit but for cards that are kept for others.
    reserved: dict[str, Refusal] = field(default_factory=dict)
    # The nodes that kube-scheduler would offer if they had room.
    open: list[str] = field(default_factory=list)
    # kube-scheduler's reasons, and for each whether it closes a node that has what the pod is after.
    bars: dict[str, bool] = field(default_factory=dict)
    # By reason, one node's case in a sentence.
    examples: dict[str, str] = field(default_factory=dict)
    # What kube-scheduler says of the pod's allocations, and a node that would have room once they are mended.
    volume_trouble: str | None = None
    roomy: str | None = None


def try_everywhere(engine: EngineView, entry: PendingPod, request: Request) -> Work[Trial]:
    limited = engine.placer.under_quota(entry.facts, request)
    trial = Trial(request, WhatIfs(limited))
    if limited.allowance is not None:
        trial.quota_refusal = limited.allowance.refusal(least_for(engine, entry.pod, request))
    offered = entry.candidates.mask(engine.ledger).tolist() if entry.candidates is not None else None
    broken = _broken_rules(engine, entry)
    for row, node in enumerate(engine.ledger.nodes.copy()):
        yield None
        if node.facts is None:
            continue
        trial.tried += 1
        if entry.uid in node.allocations or engine.ledger.yielding or node.closure:
            node = as_seen_by(engine.ledger, [entry.facts], node=node.name).node(node.name)
        bars = _bars(entry, node, broken[row] if broken else None, None if offered is None else offered[row])
        outcome = fit(node, limited)
        # kube-scheduler offers no node that lacks what it counts, and the fit rule says what that is.
        if bars == [wording.NOT_OFFERED] and isinstance(outcome, Refusal) and _is_short(node, request):
            bars = []
        if bars:
            _note_barred(trial, entry, node, bars, outcome)
            continue
        trial.open.append(node.name)
        if isinstance(outcome, Refusal) and (kept := engine.reserved_refusal(node, request)):
            trial.refusing[kept.reason.value].append(node.name)
            trial.reserved[node.name] = kept
        elif isinstance(outcome, Refusal):
            _note_refusal(trial, node, outcome)
        else:
            trial.fitting.append(node.name)
    _note_volumes(trial, entry)
    return trial


def least_for(engine: EngineView, pod: kube.Pod, request: Request) -> Charge:
    """What it books at the least, on any node that it may use."""
    return least_booked(engine.ledger, request, admitting(engine.ledger, node_rules(pod.spec)))


def last_said(entry: PendingPod) -> str | None:
    """kube-scheduler's message on the pod."""
    conditions = entry.pod.status.conditions
    return next((each.message for each in conditions if each.type == "PodScheduled" and each.message), None)


def volume_trouble(entry: PendingPod, *, per_node: bool = False) -> str | None:
    """kube-scheduler's words, if it refuses the pod for a claim. `per_node` adds those about some nodes."""
    said = _VERDICT.fullmatch(last_said(entry) or "")
    if said is None or not has_hidden_needs(entry.pod):
        return None
    if entry.is_predicted and NO_DEVICES in said[1] and not per_node:
        return None
    return f"{said[1]}." if "claim" in said[1].lower() or (per_node and not entry.called) else None


def _note_volumes(trial: Trial, entry: PendingPod) -> None:
    trial.volume_trouble = volume_trouble(entry, per_node=bool(trial.fitting))
    if trial.volume_trouble and trial.fitting:
        trial.refusing[wording.NOT_OFFERED] += trial.fitting
        trial.bars[wording.NOT_OFFERED] = True
        trial.roomy, trial.fitting, trial.nearest, trial.nearest_emptied = trial.fitting[0], [], None, None


def _broken_rules(engine: EngineView, entry: PendingPod) -> list[Refusal | None]:
    """Each row's refusal by a rule between pods, or None. Empty if no rule concerns the pod."""
    rules = rules_for(as_seen_by(engine.ledger, [entry.facts]), entry.facts)
    return (
        [] if rules is None or rules.unknown else rules.refusals(np.arange(len(engine.ledger.nodes))).tolist()
    )


def _bars(entry: PendingPod, node: NodeState, broken: Refusal | None, offered: bool | None) -> list[str]:
    """Why kube-scheduler keeps the pod from the node. `offered` is None if it has made no offer."""
    spec, facts, bars = entry.pod.spec, node.facts, []
    if facts is not None and not offered:
        bars += [wording.SELECTOR_MISMATCH] * (not wants_node(spec, node.name, facts.labels))
        bars += [wording.TAINTED] * untolerated(facts.taints, spec.tolerations, soft=False)
    if broken is not None:
        bars.append(broken.reason.value)
    return bars or [wording.NOT_OFFERED] * (offered is False)


def _is_short(node: NodeState, request: Request) -> bool:
    return (
        request.is_predicted
        or not node.free("pods")
        or any(value > node.free(name) for name, value in request.host)
    )


def _note_barred(
    trial: Trial, entry: PendingPod, node: NodeState, bars: list[str], outcome: Grants | Refusal
) -> None:
    bar = bars[0]
    trial.refusing[bar].append(node.name)
    if len(bars) == 1 and not isinstance(outcome, Refusal):
        trial.barred.setdefault(bar, node.name)
    if not trial.bars.get(bar):
        trial.bars[bar] = bool(node.cards) or not trial.request.asks
        if node.facts is not None and (example := wording.describe_bar(bar, entry.pod, node.facts)):
            trial.examples[bar] = example


def _note_refusal(trial: Trial, node: NodeState, refusal: Refusal) -> None:
    for reason in refusal.reasons:
        trial.refusing[reason.value].append(node.name)
        if reason not in trial.examples:
            detail = f": {refusal.detail}" if refusal.template else ""
            trial.examples[reason.value] = f"One is {node.name}{detail}"
    if refusal.reason in CAPS:
        trial.quota_refusal = trial.quota_refusal or refusal
        outcome = fit(node, trial.request)
        if not isinstance(outcome, Refusal):
            booked = (charge_of(peak_use(outcome), node), node.name)
            trial.over_quota = min(trial.over_quota or booked, booked)
            return
        refusal = outcome
    if trial.fitting:
        return
    trial.what_ifs.consider(node, refusal)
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
