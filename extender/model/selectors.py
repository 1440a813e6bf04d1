"""Label selectors and tolerations."""

from collections.abc import Iterable, Mapping

from extender.model.kube import LabelSelector, Requirement, Taint, Toleration


def has_labels(labels: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return wanted.items() <= labels.items()


def selects(selector: LabelSelector | None, labels: Mapping[str, str]) -> bool:
    """A missing selector matches nothing, and an empty one everything."""
    return (
        selector is not None
        and has_labels(labels, selector.match_labels)
        and all(_meets(requirement, labels) for requirement in selector.match_expressions)
    )


def _meets(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    if requirement.operator in ("In", "NotIn"):
        return (labels.get(requirement.key) in requirement.values) == (requirement.operator == "In")
    return (requirement.key in labels) == (requirement.operator == "Exists")


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...], *, soft: bool) -> bool:
    """Whether a taint repels the pod: `PreferNoSchedule` if `soft`, else the effects that forbid."""
    return any(
        (taint.effect == "PreferNoSchedule") == soft
        and not any(_tolerates(each, taint) for each in tolerations)
        for taint in taints
    )


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )
