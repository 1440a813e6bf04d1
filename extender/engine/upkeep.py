"""Ends the holds that their pods can no longer use."""

from dataclasses import dataclass, field

from extender.engine.cache.cache import Part
from extender.engine.cache.pending import Denial, PendingPod
from extender.engine.effects import Resume
from extender.engine.groups.plans import GroupPlans
from extender.engine.groups.registry import Groups
from extender.engine.reservations.nominations import Nominations
from extender.engine.work import Work
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.holds import Transition
from extender.model.back_off import BackOff
from extender.model.group import GroupKey
from extender.model.refusal import Reason
from extender.placement.rules import suits

_REVIEW_SECONDS = 2
_DENIED = BackOff(10, 1800, 4)


@dataclass
class Upkeep(Part):
    """Reservations have a review of their own, as their victims are still in their place."""

    _plans: GroupPlans
    _groups: Groups
    _nominations: Nominations
    _reviewed: float = 0
    # By UID, the generation of its node at which each hold was last looked at.
    _generations: dict[str, int] = field(default_factory=dict)

    def tend(self, now: float) -> Work[None]:
        if now < self._reviewed + _REVIEW_SECONDS:
            return
        self._reviewed, known, self._generations = now, self._generations, {}
        ruled: dict[GroupKey, PendingPod] = {}
        for uid in list(self._ledger.holds):
            held, entry = self._ledger.holds.get(uid), self._pending.get(uid)
            if held is None or entry is None:
                continue
            self._generations[uid] = self._ledger.node(held.node).generation
            if known.get(uid) != self._generations[uid]:
                self._review(entry, held, now)
            if held.kind is Kind.GROUP and held.pod.rules and held.pod.group:
                ruled[held.pod.group] = entry
            now = yield None
        # A rule can be broken by a pod on any other node.
        for entry in ruled.values():
            group = self._groups.group_of(entry, now)
            for member in self._plans.breaking_rules(group.members.waiting.values()) if group else ():
                self._revoke(member, now)
            now = yield None

    def deny(self, entry: PendingPod, cause: str, now: float, *, dry_run: bool = False) -> None:
        """The API server has rejected the pod's Binding, and would reject the next."""
        last = entry.denial
        count = last.count + 1 if last else 1
        only_dry_runs = dry_run and (last is None or last.only_dry_runs)
        refusal = Reason.BINDING_DENIED.because(f"the API server will not bind pod {entry.facts}: {cause}")
        entry.denial = Denial(refusal, now + _DENIED.after(count), count, only_dry_runs)
        self._nominations.release(entry.facts, now)
        self._pending.wake_soon(entry, now)
        if (group := self._groups.group_of(entry, now)) is not None:
            group.settle(now)

    def _review(self, entry: PendingPod, held: Allocation, now: float) -> None:
        node = self._ledger.node(held.node)
        if held.kind is Kind.BINDING and not suits(node, entry.pod):
            self._emit(Resume(entry.uid))
        elif held.kind in (Kind.SINGLE, Kind.GROUP):
            is_outranked = any(each.pod.priority > held.pod.priority for each in node.allocations.values())
            if (held.kind is Kind.SINGLE and not suits(node, entry.pod)) or (
                is_outranked and held.yields and not self._plans.still_fits(entry, held)
            ):
                self._revoke(entry, now)

    def _revoke(self, entry: PendingPod, now: float) -> None:
        self._holds.end(Transition.REVOKE, entry.uid)
        if (group := self._groups.group_of(entry, now)) is not None:
            group.dirty, group.checked = True, False
