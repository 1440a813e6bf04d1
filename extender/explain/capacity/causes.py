"""Why no new node would let a pod run."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache

from msgspec.structs import replace

from extender.engine.view import EngineView, Job
from extender.engine.work import Work
from extender.explain.capacity.shapes import new_node
from extender.explain.wording import SELECTOR_MISMATCH, TAINTED, describe_size, meaning
from extender.ledger.node_state import NodeState
from extender.model.node import NodeFacts
from extender.model.pod import PodFacts
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.model.rules import NodeRules, node_rules
from extender.placement.fit import fit
from extender.placement.groups.check import RunningQuota, over_quota
from extender.placement.rules import admits, admitting
from extender.placement.when_empty import least_booked

_BY_RULES = "A new node would have room, but its topology, its rules about other pods or a quota rule it out."


def causes_of(
    engine: EngineView, shapes: Sequence[NodeFacts], helped: Collection[str], now: float
) -> Work[list[tuple[PodFacts, str]]]:
    """In order, since the pods that get a node use up quota that those behind them then lack."""
    ledger, causes = engine.ledger, list[tuple[PodFacts, str]]()
    quota = RunningQuota(ledger.usage)
    fresh = [new_node(like, 0) for like in shapes]
    booked = cache(lambda request, rules: least_booked(ledger, request, admitting(ledger, rules)))
    for job in list(engine.jobs):
        yield None
        for entry in (each for each in job.members if each.uid in helped):
            quota.count(entry.facts, booked(entry.asked, node_rules(entry.pod.spec)))
        if left := [each.facts for each in job.members if each.uid not in helped]:
            refusal = over_quota(ledger, gang.members, quota) if (gang := engine.gang_for(job, now)) else None
            excess = None if refusal is None else f"It would be over quota: {refusal.detail}."
            misfit = next(filter(None, misfits(job, fresh)), None)
            cause = " ".join(filter(None, (excess, misfit))) or _BY_RULES
            causes += [(pod, cause) for pod in left]
    return causes


def misfits(job: Job, fresh: Sequence[NodeFacts]) -> list[str | None]:
    """For each kind of pod in the job, why it would fit none of these empty nodes."""
    entries = (*job.members, *(job.group.members.expected.values() if job.group else ()))
    kinds = dict.fromkeys((each.request, node_rules(each.pod.spec)) for each in entries)
    return [_misfit(request, rules, fresh) for request, rules in kinds if isinstance(request, Request)]


def _misfit(request: Request, rules: NodeRules, fresh: Sequence[NodeFacts]) -> str | None:
    """Why the pod would fit none of these empty nodes."""
    if not (fresh := [facts for facts in fresh if facts.cards or not request.asks]):
        return "The cluster has no sound node with cards, whose shape a new one could have."
    if not (open_to_it := [facts for facts in fresh if admits(facts, rules)]):
        is_selected = any(admits(facts, replace(rules, tolerations=None)) for facts in fresh)
        return f"No new node would take it: {meaning(TAINTED if is_selected else SELECTOR_MISMATCH)}."
    outcomes = [fit(NodeState(facts.name, facts), request) for facts in open_to_it]
    refusals = [each for each in outcomes if isinstance(each, Refusal)]
    if len(refusals) < len(outcomes):
        return None
    reasons = Counter(reason for each in refusals for reason in each.reasons)
    del reasons[Reason.TOO_FEW_PASSED]
    causes = "; ".join(meaning(reason) for reason, _ in reasons.most_common()) or "too few cards pass"
    return f"It needs {describe_size(request)}, and no shape of node could hold it even empty: {causes}."
