"""Tells a pod that could preempt which setting protects the pods in its way."""

from collections.abc import Iterable

from extender.engine.view import EngineView
from extender.engine.work import Work
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.views import vacated
from extender.model.pod import PodFacts
from extender.model.request import Request
from extender.model.words import listed
from extender.placement.fit import fits


def exemptions_for(
    engine: EngineView, pod: PodFacts, request: Request, nodes: Iterable[str]
) -> Work[str | None]:
    """None unless evictions would make room on one of the nodes, and on none without an exempt pod."""
    if pod.priority <= engine.ledger.columns.lowest_priority.min():
        return None
    note = None
    for name in nodes:
        yield None
        node = engine.ledger.node(name)
        lower = [
            c for c in node.allocations.values() if c.kind is Kind.BOUND and c.pod.priority < pod.priority
        ]
        if lower and fits(vacated(node, lower), request):
            if fits(vacated(node, [c for c in lower if not engine.is_exempt(c.pod)]), request):
                return None
            note = note or exemption_note(engine, [each for each in lower if each.uses] or lower)
    return note


def exemption_note(engine: EngineView, victims: Iterable[Allocation]) -> str | None:
    settings = engine.settings.preemption_exempt
    exempt = [each.pod for each in victims if engine.is_exempt(each.pod)]

    def key(pod: PodFacts) -> str:
        if engine.is_kueues(pod):
            return "preemptionExempt.kueue"
        return f"preemptionExempt.{'namespaces' if pod.namespace in settings.namespaces else 'podSelectors'}"

    if not exempt or engine.settings.preemption == "never":
        return None
    keys = listed(sorted(set(map(key, exempt))))
    return (
        f"Evicting pods of lower priority would make room, but the setting {keys} protects {listed(exempt)}."
    )
