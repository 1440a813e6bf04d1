"""A trial's findings in words: what stops the pod where it may go comes first."""

import re
from collections.abc import Sequence

from extender.engine.view import PendingPod
from extender.explain import wording
from extender.explain.reports import Place, RefusalCount
from extender.explain.trial import Trial, last_said
from extender.explain.wording import meaning
from extender.model.kube import format_time
from extender.model.refusal import CAPS, Reason, Refusal
from extender.model.settings import Settings
from extender.model.words import counted, listed

_EXAMPLES = 3
# Seldom the cause: most clusters have CPU nodes, and another scheduler may have its own.
_NOT_OURS = (Reason.NODE_UNREGISTERED, Reason.NODE_NOT_SELECTED)
_STANDINGS = {
    Reason.GROUP_NOT_FIT: "does not fit",
    Reason.GROUP_INCOMPLETE: "is not ready",
    Reason.GROUP_INVALID: "is invalid",
    Reason.QUOTA: "is over quota",
    Reason.TEAM_CAP: "would pass its team's cap",
}
_CODE = re.compile("|".join(rf"\b{re.escape(reason)}\b" for reason in Reason))


def ordered_refusals(trial: Trial) -> list[RefusalCount]:
    def rank(reason: str) -> int:
        if reason == wording.SELECTOR_MISMATCH:
            return 5
        if reason in trial.bars:
            return (2 if reason == wording.TAINTED else 1) if trial.bars[reason] else 4
        return 3 if reason in _NOT_OURS else 0

    # "Some cards have room, but too few" only accompanies the reason that the others lack it.
    found = sorted(
        trial.refusing.items(),
        key=lambda item: (rank(item[0]), item[0] == Reason.TOO_FEW_PASSED, -len(item[1]), item[0]),
    )
    return [RefusalCount(reason, meaning(reason), len(nodes), nodes[:_EXAMPLES]) for reason, nodes in found]


def verdict(
    trial: Trial, nearest: Place | None, refusals: Sequence[RefusalCount], reserved: str | None
) -> str:
    """One sentence for each cause that would stop the pod even without the others."""
    if trial.fitting:
        return (
            f"It fits on {len(trial.fitting)} of {counted(trial.tried, 'node')}, such as {trial.fitting[0]}."
        )
    causes = [f"kube-scheduler offers it no node: {trial.volume_trouble}"] if trial.volume_trouble else []
    if trial.quota_refusal is not None:
        causes.append(f"It {_STANDINGS[trial.quota_refusal.reason]}: {trial.quota_refusal.detail}.")
    chief = next((each for each in refusals if each.reason not in CAPS), None)
    if reserved is not None:
        causes.append(reserved)
    elif nearest is not None:
        causes.append(f"No node has room: it {nearest.text}.")
    elif chief is not None and not (trial.over_quota or trial.volume_trouble):
        example = f" {trial.examples[chief.reason]}." if chief.reason in trial.examples else ""
        causes.append(f"No node can take it: on {counted(chief.nodes, 'node')}, {chief.meaning}.{example}")
    return " ".join(causes) or "The cluster has no nodes."


def news_from_scheduler(entry: PendingPod, trial: Trial, settings: Settings) -> str | None:
    """kube-scheduler's last message, unless it only repeats our own refusals or what the trial has found."""
    if (said := last_said(entry)) is None or trial.volume_trouble:
        return None
    counts_shares = any(f"Insufficient {name}" in said for name in settings.resource_names.of_shares)
    is_own_verdict = not _CODE.search(said) and (bool(trial.fitting) or "nodes are available" not in said)
    return said if is_own_verdict or counts_shares or wording.NOT_OFFERED in trial.barred else None


def in_words(refusal: Refusal) -> str:
    """Its detail, with each reason's code spelled out."""
    return _CODE.sub(lambda code: f'"{meaning(code[0])}"', refusal.detail)


def denial_verdict(entry: PendingPod, now: float) -> str | None:
    if (denial := entry.denial) is None:
        return None
    retry = f" It is tried again at {format_time(denial.until)}." if entry.denied_at(now) else ""
    evicts = "" if entry.may_evict(now) else " While its Binding is denied, no pod is evicted for it."
    return f"Its Binding was denied: {denial.refusal.detail.rstrip('.')}.{retry}{evicts}"


def gate_verdict(entry: PendingPod) -> str:
    gates = listed(gate.name for gate in entry.pod.spec.scheduling_gates)
    return f"kube-scheduler leaves it alone while it has the gate {gates}."


def group_verdict(name: str, refusal: Refusal) -> str:
    """A group's refusal, which kube-scheduler is given with codes, for a person."""
    is_workload = not name.startswith("group ")
    if refusal.reason is Reason.GROUP_INCOMPLETE and is_workload and refusal.detail.startswith(f"{name}: "):
        return f"{refusal.detail}."
    detail = in_words(refusal).removeprefix(name).lstrip(": ")
    detail = detail.replace("; then ", ". The others are stopped by ", 1)
    standing = _STANDINGS.get(refusal.reason, "is refused")
    if refusal.detail.startswith(f"{name} "):
        detail = f"it {detail}"
    return f"Its group, {name.removeprefix('group ')}, {standing}: {detail}."
