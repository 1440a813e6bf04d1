"""The queue of searches for victims, and what is known of each preemptor's earlier ones."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from extender.engine.effects import Emit, Search
from extender.engine.eligibility import lacks_totals
from extender.engine.groups.registry import Groups
from extender.engine.pending import PendingPod
from extender.engine.role import Role
from extender.engine.throttle import Throttle
from extender.ledger.ledger import Ledger
from extender.model.group import GroupKey
from extender.model.refusal import Refusal
from extender.model.settings import Settings
from extender.placement.candidates import Candidates, NodeSet
from extender.placement.rules import rules_for

# Time for the preempt call that may follow a refusal.
_CALL_SECONDS = 0.5
_AGAIN_SECONDS = 0.1
_SPARED_SECONDS = (20, 80, 320, 1800)


@dataclass(slots=True)
class QueuedSearch:
    """One stands for all of a group's members."""

    entry: PendingPod
    throttle: Throttle
    # Victims are evicted only on the strength of an offer that kube-scheduler has just made.
    just_offered: bool = False
    not_before: float = 0


@dataclass(slots=True)
class _History:
    throttle: Throttle = field(default_factory=Throttle)
    # Pods that could not be evicted or did not leave in time, and when to consider them again.
    spared: dict[str, float] = field(default_factory=dict)
    # How often the eviction of each has been refused.
    refusals: Counter[str] = field(default_factory=Counter)
    # The nodes that kube-scheduler would offer if enough pods were evicted from them.
    reachable: NodeSet | None = None
    # By node, the pods that kube-scheduler would evict there for a single pod.
    blockers: dict[str, list[str]] = field(default_factory=dict)
    # What was last decided or reported, in words.
    note: str | None = None


_NO_HISTORY = _History()


@dataclass
class Searches:
    _settings: Settings
    _role: Role
    _emit: Emit
    _ledger: Ledger
    _groups: Groups
    queued: dict[GroupKey | str, QueuedSearch] = field(default_factory=dict)
    running: GroupKey | str | None = None
    _histories: WeakKeyDictionary[PendingPod, _History] = field(default_factory=WeakKeyDictionary)

    def after_refusal(self, entry: PendingPod, now: float) -> None:
        # What still holds of kube-scheduler's proposal comes with the preempt call that follows.
        if (history := self._histories.get(entry)) is not None:
            history.reachable, history.blockers = None, {}
        self.request(entry, now, delay=_CALL_SECONDS if self.adopted_for_others(entry, now) else 0)

    def request(self, entry: PendingPod, now: float, *, just_offered: bool = True, delay: float = 0) -> None:
        if (
            self._role.active
            and self._settings.preemption != "never"
            and not isinstance(entry.request, Refusal)
            and (entry.request.asks or self._known(entry).reachable or entry.facts.group)
            and entry.facts.priority > self._ledger.columns.lowest_priority.min()
        ):
            not_before = now + delay if delay else 0
            search = self.queued.setdefault(
                self._key(entry, now), QueuedSearch(entry, self.throttle_of(entry, now))
            )
            # A stream of calls must not put it off for ever.
            search.entry, search.not_before = entry, min(search.not_before or not_before, not_before)
            search.just_offered |= just_offered
            self._emit(Search())

    def request_again(self, entry: PendingPod, now: float) -> None:
        """The offer is still fresh, and a pod that only kube-scheduler refused could not be woken."""
        self.request(entry, now, delay=_AGAIN_SECONDS)

    def adopt(self, entry: PendingPod, proposed: dict[str, list[str]], now: float) -> None:
        """We evict in kube-scheduler's stead, on the nodes for which it proposed these victims."""
        history, names = self._history(entry), list(proposed)
        if self._groups.group_of(entry, now) is None:
            history.blockers = proposed
        elif not isinstance(entry.request, Refusal):
            # A group's victims are ours to choose, which will not do where we cannot see the cause.
            ledger, rules = self._ledger, rules_for(self._ledger, entry.facts)
            names = [
                name
                for name in names
                if lacks_totals(ledger.node(name), entry.request)
                or (rules is not None and name in ledger.rows and rules.refusal(ledger.rows[name]))
            ]
        history.reachable = Candidates(names, self._ledger).keep()
        self.request(entry, now)

    def adopted_for_others(self, entry: PendingPod, now: float) -> bool:
        """If so, a search that knew those members' further nodes and not this one's would evict too many."""
        others = (each for each in self._groups.placed_with(entry, now) if each is not entry)
        return bool(self._histories) and any(self._known(each).reachable for each in others)

    def is_under_way(self, entry: PendingPod, now: float) -> bool:
        key = self._key(entry, now)
        return key == self.running or key in self.queued

    def throttle_of(self, entry: PendingPod, now: float) -> Throttle:
        group = self._groups.group_of(entry, now)
        return group.victim_searches if group else self._history(entry).throttle

    def nodes_in_reach(self, entry: PendingPod) -> NodeSet | None:
        offered, reachable = entry.candidates, self._known(entry).reachable
        return offered | reachable if offered and reachable else offered or reachable

    def withdraw(self, entry: PendingPod, row: int) -> None:
        """Takes a node that has changed out of what kube-scheduler said earlier."""
        entry.withdraw(row)
        history = self._history(entry)
        history.reachable = history.reachable and history.reachable.without(row)

    def blockers(self, entry: PendingPod) -> dict[str, list[str]]:
        return self._known(entry).blockers

    def forget_blockers(self, entry: PendingPod) -> None:
        self._history(entry).blockers = {}

    def spare(self, entry: PendingPod, uids: Iterable[str], until: float) -> None:
        self._history(entry).spared.update(dict.fromkeys(uids, until))

    def spare_refused(self, entry: PendingPod, uid: str, now: float) -> None:
        """Ever longer for a pod that refuses again, so that a preemptor behind it waits quietly."""
        history = self._history(entry)
        history.spared[uid] = now + _SPARED_SECONDS[min(history.refusals[uid], len(_SPARED_SECONDS) - 1)]
        history.refusals[uid] += 1

    def spared(self, entries: Iterable[PendingPod], now: float) -> dict[str, float]:
        return {uid: end for each in entries for uid, end in self._known(each).spared.items() if end > now}

    def note(self, entry: PendingPod) -> str | None:
        return self._known(entry).note

    def set_note(self, entries: Iterable[PendingPod], note: str) -> None:
        for entry in entries:
            self._history(entry).note = note

    def _key(self, entry: PendingPod, now: float) -> GroupKey | str:
        group = self._groups.group_of(entry, now)
        return group.members.key if group else entry.uid

    def _known(self, entry: PendingPod) -> _History:
        return self._histories.get(entry, _NO_HISTORY)

    def _history(self, entry: PendingPod) -> _History:
        return self._histories.setdefault(entry, _History())
