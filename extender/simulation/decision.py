"""Where cardledger would put a pod when no kube-scheduler is there to offer nodes."""

from collections import Counter

import numpy as np

from extender.devices.sources import source_asked_by
from extender.ledger.columns import Rows
from extender.ledger.ledger import View
from extender.model import kube
from extender.model.allocation import Grants
from extender.model.errors import InputError
from extender.model.request import Request, containers_of
from extender.model.selectors import required_affinity, untolerated, wants_node
from extender.placement.placer import Placer
from extender.simulation.outcome import Outcome

_BARRED = "kept away by a taint, node selector or node affinity"


def asks_for_gpu(pod: kube.Pod) -> bool:
    """Whatever the settings, and even if the request cannot be read."""
    try:
        return any(source_asked_by(container) for _, _, container in containers_of(pod))
    except InputError:
        return True


def decide(placer: Placer, view: View, pod: kube.PodSpec, request: Request) -> tuple[str, Grants] | Outcome:
    """The node and the cards, or why there are none. Groups and preemption play no part."""
    offered = _offered(view, pod)
    return placer.place(view, request, pod.tolerations, offered) or refused(placer, view, request, offered)


def refused(placer: Placer, view: View, request: Request, offered: Rows | None = None) -> Outcome:
    """The reasons, commonest first, each with the number of nodes that give it."""
    known = np.flatnonzero(view.columns.known)
    rows = known if offered is None else offered
    refusals = Counter(placer.refusals.about(view, request, rows).by_row[rows].tolist())
    counts = Counter({_BARRED: len(known) - len(rows)})
    for refusal, nodes in refusals.items():
        counts.update(dict.fromkeys((reason.value for reason in refusal.reasons), nodes))
    parts = [f"{reason} ({nodes}/{len(known)} nodes)" for reason, nodes in counts.most_common() if nodes]
    return Outcome(refusal=", ".join(parts) or "there are no nodes")


def _offered(view: View, pod: kube.PodSpec) -> Rows:
    """The nodes that kube-scheduler's rules on taints and node labels leave."""
    columns = view.columns
    tolerated = [
        n for taints, n in columns.taint_sets.items() if not untolerated(taints, pod.tolerations, soft=False)
    ]
    rows = np.flatnonzero((columns.known > 0) & np.isin(columns.taint_set, tolerated))
    if required_affinity(pod) is None and not pod.node_selector:
        return rows
    selected = [
        facts is not None and wants_node(pod, facts.name, facts.labels)
        for facts in (view.nodes[row].facts for row in rows.tolist())
    ]
    return rows[np.array(selected, np.bool_)]
