"""Label selectors and tolerations."""

import re
from collections.abc import Iterable, Mapping

from extender.model.kube import LabelSelector, NodeSelector, PodSpec, Requirement, Taint, Toleration

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


def has_labels(labels: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return wanted.items() <= labels.items()


def selects(selector: LabelSelector | None, labels: Mapping[str, str]) -> bool:
    """A missing selector matches nothing, and an empty one everything."""
    return (
        selector is not None
        and has_labels(labels, selector.match_labels)
        and all(_meets(requirement, labels) for requirement in selector.match_expressions)
    )


def meets_all(requirements: Iterable[Requirement] | None, labels: Mapping[str, str]) -> bool:
    return requirements is not None and all(_meets(requirement, labels) for requirement in requirements)


def required_affinity(pod: PodSpec) -> NodeSelector | None:
    return pod.affinity.node_affinity.required if pod.affinity and pod.affinity.node_affinity else None


def wants_node(pod: PodSpec, name: str, labels: Mapping[str, str]) -> bool:
    """By the pod's node selector and required node affinity."""
    required = required_affinity(pod)
    return has_labels(labels, pod.node_selector) and (
        required is None or selects_node(required, name, labels)
    )


def selects_node(selector: NodeSelector, name: str, labels: Mapping[str, str]) -> bool:
    """A required node affinity: any one term will do, and an empty term matches nothing."""
    return any(
        (term.match_expressions or term.match_fields)
        and all(_meets(requirement, labels) for requirement in term.match_expressions)
        and all(_meets(requirement, {"metadata.name": name}) for requirement in term.match_fields)
        for term in selector.node_selector_terms
    )


def _meets(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    if requirement.operator in ("Gt", "Lt"):
        return _compares(labels.get(requirement.key, ""), requirement.operator, "".join(requirement.values))
    if requirement.operator in ("In", "NotIn"):
        return (labels.get(requirement.key) in requirement.values) == (requirement.operator == "In")
    return (requirement.key in labels) == (requirement.operator == "Exists")


def _compares(text: str, operator: str, bound: str) -> bool:
    if not (_INTEGER.fullmatch(text) and _INTEGER.fullmatch(bound)):
        return False
    return int(text) > int(bound) if operator == "Gt" else int(text) < int(bound)


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...], *, soft: bool) -> bool:
    """Whether a taint repels the pod: `PreferNoSchedule` if `soft`, else the effects that forbid."""
    return any(
        (taint.effect == "PreferNoSchedule") == soft
        and not any(_tolerates(each, taint) for each in tolerations)
        for taint in taints
    )


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator in ("Gt", "Lt"):
        return _compares(taint.value, toleration.operator, toleration.value)
    return toleration.operator == "Exists" or toleration.value == taint.value
