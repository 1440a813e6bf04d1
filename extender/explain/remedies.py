"""What would make a waiting pod fit. A remedy that names a node has passed the fit rule there."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from extender.devices.allocator import devices_for
from extender.engine.view import EngineView, PendingPod
from extender.engine.work import Work
from extender.explain import wording
from extender.explain.trial import Near, Trial, least_for
from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.ledger.usage import totals
from extender.ledger.views import as_seen_by, vacated
from extender.model import kube
from extender.model.names import PASSING_TAINTS, REMOVAL_TAINTS, UNSCHEDULABLE
from extender.model.node import NodeFacts
from extender.model.pod import PodFacts
from extender.model.quota import Charge
from extender.model.refusal import Reason, Refusal
from extender.model.request import Ask, FixedMemory, Request
from extender.model.selectors import untolerated
from extender.model.settings import Settings
from extender.model.shares import in_cards
from extender.model.words import listed
from extender.placement.fit import fit, fits
from extender.placement.rules import rules_for

_BARS = {
    wording.SELECTOR_MISMATCH: "Widen the pod's nodeSelector or node affinity: {} has room.",
    wording.NOT_OFFERED: "Check affinities, volumes and ports: {} has room, but was not offered.",
    Reason.POD_PORT: "Use another host port: {} has room.",
    Reason.POD_ANTI_AFFINITY: "Relax the anti-affinity of this pod or of its neighbour: {} has room.",
    Reason.POD_AFFINITY: "Relax the pod's affinity, or start the pod that it requires: {} has room.",
    Reason.POD_SPREAD: "Raise the constraint's maxSkew: {} has room.",
}
_BY_POD_RULE = "Only this keeps it from {}, which has room: {}."
_ADD_NODE = "Add a node that can hold it: none that is open to it could, even if empty."


def remedies_for(engine: EngineView, entry: PendingPod, trial: Trial) -> Work[list[str]]:
    pod, request = entry.facts, trial.request
    if trial.roomy is not None:
        return [f"Mend its volume or device claims, which `kubectl describe` shows: {trial.roomy} has room."]
    remedies = list(trial.what_ifs.found.values())
    for bar, at in trial.barred.items():
        if bar != wording.TAINTED:
            remedies.append(_BARS.get(bar, _BY_POD_RULE).format(at, wording.meaning(bar)))
        elif (facts := engine.ledger.node(at).facts) is not None:
            remedies += filter(None, [_for_taints(entry.pod, facts)])
    if trial.over_quota is not None:
        charge, node = trial.over_quota
        if raised := raised_quotas(engine, pod, charge):
            remedies.insert(
                0, f"Raise {raised}, or end pods that count against it: it would then fit on {node}."
            )
        return remedies
    limited = engine.placer.under_quota(pod, trial.request)
    if trial.nearest is not None and (
        smaller := _ask_for_less(entry.pod, trial.nearest, limited, engine.settings)
    ):
        remedies.append(smaller)
    if trial.nearest_emptied is not None:
        remedies += filter(None, [(yield from _wait_for_room(engine, pod, trial.nearest_emptied, request))])
    elif not trial.reserved and (not remedies or trial.nearest is not None):
        remedies.append(_ADD_NODE)
    is_unsaid = (
        trial.quota_refusal and trial.nearest_emptied is None and (trial.reserved or _ADD_NODE in remedies)
    )
    if is_unsaid and (raised := raised_quotas(engine, pod, least_for(engine, entry.pod, request))):
        remedies.append(
            f"{'Also raise' if remedies else 'Raise'} {raised}, or end pods that count against it."
        )
    return remedies


def _for_taints(pod: kube.Pod, node: NodeFacts) -> str | None:
    """A taint that tells of the node's state is mended, never tolerated. None for a node that is going."""
    keys = {each.key for each in node.taints if untolerated([each], pod.spec.tolerations, soft=False)}
    if not keys or not keys.isdisjoint(REMOVAL_TAINTS):
        return None
    states = {key for key in keys if key.startswith(PASSING_TAINTS)}
    steps = [f"uncordon {node.name}"] * (UNSCHEDULABLE in keys)
    if faults := sorted(states - {UNSCHEDULABLE}):
        steps.append(f"mend {node.name}, which is marked {listed(faults)}")
    if chosen := sorted(keys - states):
        steps.append(f"tolerate the taint {listed(chosen)} of {node.name}")
    advice = ", and ".join(steps)
    return f"{advice[0].upper()}{advice[1:]}: it has room."


def once_ended(leaving: Sequence[Allocation]) -> str:
    pods = listed(f"{c.pod}{'' if c.kind is Kind.BOUND else ' (a hold)'}" for c in leaving)
    return f"once {pods} {'ends' if len(leaving) == 1 else 'end'}"


def raised_quotas(
    engine: EngineView, pod: PodFacts, charge: Charge, leaving: Sequence[Allocation] = ()
) -> str:
    """Every limit that booking so much would pass, with the value that it would need."""
    usage, own = engine.ledger.usage, engine.ledger.allocations.get(pod.uid)
    refunds = engine.placer.refunds([*leaving, own] if own else leaving)
    writers: tuple[Callable[[int], str], ...] = (
        partial(wording.written_memory, settings=engine.settings),
        str,
        str,
    )
    quotas = [
        f"{limit.key} of quota {quota.name} from {written(limit.amount)} to {written(used + asked)}"
        for quota in usage.quotas.get(pod.namespace, {}).values()
        if quota.covers(pod.scope)
        for written, limit, used, asked in zip(
            writers, quota.limits, usage.used(quota, refunds).figures, charge.figures, strict=True
        )
        if limit is not None and asked and used + asked > limit.amount
    ]
    allowance = usage.allowance(pod, refunds)
    caps = [
        f"teams.{cap.quota}.cards.{cap.key}.cap from {in_cards(cap.limit):g} to {-(-needed // 1000) / 1000:g}"
        for cap in (allowance.team_caps if allowance else ())
        if (asked := charge.under(cap.key)) and (needed := cap.used + asked) > cap.limit
    ]
    return listed(quotas + caps)


def _ask_for_less(pod: kube.Pod, near: Near, request: Request, settings: Settings) -> str | None:
    ask, names = near.miss.ask, settings.resource_names
    if ask is None:
        return None
    for smaller in _smaller_asks(near, ask, request):
        asks = tuple(smaller if each == ask else each for each in request.asks)
        counter = ask.resource or near.node.count_resource
        fewer = {counter: ask.count - smaller.count}
        host = tuple((name, value - fewer.get(name, 0)) for name, value in request.host)
        if smaller != ask and fits(near.node, replace(request, asks=asks, host=host)):
            changes = [f"{counter}: {smaller.count}"] * (smaller.count != ask.count)
            changes += [f"{names.memory}: {wording.written_memory(smaller.memory.on(0), settings)}"] * (
                smaller.memory != ask.memory
            )
            changes += [f"{names.cores}: {smaller.cores}"] * (smaller.cores != ask.cores)
            whose = f" in container {wording.container_of(pod, ask).name}" if len(asks) > 1 else ""
            return f"It would fit on {near.node.name} if it asked for {listed(changes)}{whose}."
    return None


def _smaller_asks(near: Near, ask: Ask, request: Request) -> list[Ask]:
    """Less of each of the nearest cards, or else fewer cards."""
    free = devices_for(near.node, ask, request)
    fewer = [replace(ask, count=free)] * (0 < free < ask.count)
    if (smaller := near.node.reporter.smaller_asks(ask, request)) is not None:
        return smaller + fewer
    cards = [(near.node.cards[at], near.node.loads[at]) for at in near.miss.positions]
    memory = min(card.memory - load.memory for card, load in cards)
    cores = min(card.cores - load.cores for card, load in cards)
    lacks_memory = any(ask.memory.on(card.memory) > card.memory - load.memory for card, load in cards)
    smaller = []
    if memory > 0 and (cores > 0 or not ask.cores):
        less = FixedMemory(memory) if lacks_memory else ask.memory
        smaller.append(replace(ask, count=len(cards), memory=less, cores=max(0, min(ask.cores, cores))))
    return smaller + fewer


def _wait_for_room(engine: EngineView, pod: PodFacts, near: Near, request: Request) -> Work[str | None]:
    """Names pods whose end makes room, none of which could stay. None if the pod's affinity needs them."""
    node = near.node
    wanted = {node.cards[at].uuid for at in near.miss.positions}

    def keep_first(allocation: Allocation) -> tuple[bool, int]:
        return any(use.uuid in wanted for use in allocation.uses), totals(allocation, node)[0]

    emptied, leaving = vacated(node, node.allocations.values()), []
    for allocation in sorted(node.allocations.values(), key=keep_first):
        yield None
        emptied.add(allocation)
        if not fits(emptied, request):
            leaving.append(emptied.remove(allocation.pod.uid))
    rules, row = rules_for(as_seen_by(engine.ledger, [pod], leaving), pod), engine.ledger.rows.get(node.name)
    if row is None or (rules is not None and rules.refusal(row) is not None):
        return None
    text = f"It would fit on {node.name} {once_ended(leaving)}"
    if not fits(emptied, engine.placer.under_quota(pod, request, engine.placer.refunds(leaving))):
        grants = fit(emptied, request)
        assert not isinstance(grants, Refusal)
        booked = totals(granted_allocation(pod, node.name, Kind.SINGLE, request, grants), node)
        return f"{text}, if you also raise {raised_quotas(engine, pod, booked, leaving)}."
    return f"{text}."
