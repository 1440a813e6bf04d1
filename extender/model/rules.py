"""Kubernetes' hard rules on where a pod may go, read once from its spec. Equal rules are one object."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

import msgspec

from extender.model.kube import (
    AffinityTerm,
    LabelSelector,
    Metadata,
    NodeSelector,
    Pod,
    PodSpec,
    Port,
    Requirement,
    SpreadConstraint,
    Toleration,
)
from extender.model.request import ContainerRole, containers_of
from extender.model.selectors import required_affinity

# All must be met, so an empty one selects everything.
Selector = tuple[Requirement, ...]


class _Rule(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    pass


class NodeRules(_Rule, frozen=True):
    labels: tuple[tuple[str, str], ...] = ()
    affinity: NodeSelector | None = None
    # None where taints do not count.
    tolerations: tuple[Toleration, ...] | None = None


class Term(_Rule, frozen=True):
    """Some pods, and the node label whose value makes them neighbours."""

    key: str
    # None selects no pod.
    selector: Selector | None
    namespaces: frozenset[str]
    namespace_selector: Selector | None = None


class Spread(_Rule, frozen=True):
    term: Term
    max_skew: int
    min_domains: int
    # The nodes whose pods and domains count.
    nodes: NodeRules


class PodRules(_Rule, frozen=True):
    ports: tuple[Port, ...] = ()
    affinity: tuple[Term, ...] = ()
    anti_affinity: tuple[Term, ...] = ()
    spreads: tuple[Spread, ...] = ()

    @property
    def leaning_terms(self) -> tuple[Term, ...]:
        """Those by which another pod's arrival can open a node to this one."""
        return (*self.affinity, *(spread.term for spread in self.spreads))


NO_RULES = PodRules()


def node_rules(spec: PodSpec) -> NodeRules:
    return NodeRules(tuple(spec.node_selector.items()), required_affinity(spec), spec.tolerations)


def read_rules(pod: Pod) -> PodRules | None:
    """None for a pod that minds no other."""
    spec, meta = pod.spec, pod.metadata
    # An init container has ended before the pod needs its ports, unless it is a sidecar.
    lasting = (container for _, role, container in containers_of(pod) if role is not ContainerRole.INIT)
    # On the host's network every port is a host port. The API server fills that in for a pod, not a template.
    ports = tuple(
        Port(number, port.host_ip, port.protocol)
        for container in lasting
        for port in container.ports
        if (number := port.host_port or port.container_port * spec.host_network) > 0
    )
    if not (ports or spec.affinity or spec.topology_spread_constraints):
        return None
    near, apart = (
        (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else (None, None)
    )
    hard = (each for each in spec.topology_spread_constraints if each.when_unsatisfiable == "DoNotSchedule")
    rules = PodRules(
        ports,
        tuple(_term(each, meta) for each in (near.required if near else ())),
        tuple(_term(each, meta) for each in (apart.required if apart else ()) if each.label_selector),
        tuple(_spread(each, pod) for each in hard),
    )
    return None if rules == NO_RULES else _shared(rules)


@lru_cache(maxsize=4096)
def _shared(rules: PodRules) -> PodRules:
    return rules


def _term(term: AffinityTerm, meta: Metadata) -> Term:
    # The API server has merged these keys into the selector of any pod that it has created.
    labels = {} if meta.creation_timestamp else meta.labels
    same, other = _like(term.match_label_keys, "In", labels), _like(term.mismatch_label_keys, "NotIn", labels)
    names = term.namespaces or (() if term.namespace_selector else (meta.namespace,))
    selector = _selector(term.label_selector, *same, *other)
    return Term(term.topology_key, selector, frozenset(names), _selector(term.namespace_selector))


def _spread(constraint: SpreadConstraint, pod: Pod) -> Spread:
    selector = _selector(
        constraint.label_selector, *_like(constraint.match_label_keys, "In", pod.metadata.labels)
    )
    own = node_rules(pod.spec)
    wanted = (own.labels, own.affinity) if constraint.node_affinity_policy == "Honor" else ((), None)
    return Spread(
        Term(constraint.topology_key, selector, frozenset((pod.metadata.namespace,))),
        constraint.max_skew,
        constraint.min_domains,
        NodeRules(*wanted, own.tolerations if constraint.node_taints_policy == "Honor" else None),
    )


def _like(keys: Iterable[str], operator: str, labels: Mapping[str, str]) -> list[Requirement]:
    return [Requirement(key, operator, (labels[key],)) for key in keys if key in labels]


def _selector(selector: LabelSelector | None, *more: Requirement) -> Selector | None:
    if selector is None:
        return None
    equal = _like(selector.match_labels, "In", selector.match_labels)
    return tuple(dict.fromkeys((*equal, *selector.match_expressions, *more)))
