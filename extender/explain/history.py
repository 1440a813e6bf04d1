"""The last evictions: who went, when, for whom, and under which rule."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Literal

import msgspec
from msgspec.structs import replace

from extender.engine.decisions import Decision
from extender.engine.view import EngineView
from extender.explain.groups import names_of_job
from extender.explain.privacy import Viewer
from extender.explain.reports import Explanation
from extender.explain.team_reports import Eviction
from extender.model.kube import format_time
from extender.model.packed import packed
from extender.model.record import Time
from extender.model.words import listed

KEPT = 1000
# The members of a group go one by one, and are one entry if they go within this time.
_ONE_DECISION_SECONDS = 120
_LATEST_SEARCHED = 32
_TOLD = 5
_RULES = {
    "preemption": "a pod of higher priority needed the room",
    "reclaim": "it had borrowed cards that another team is guaranteed",
    "recall": "it had borrowed reserved cards, and outstayed its deadline",
    "move": "it was movable, and had room kept for its replacement elsewhere",
    "idle": "its cards had been idle for idle.after",
    "restart": "a group that cannot finish holds nothing",
}


class Entry(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    time: Time
    # Of its first pod.
    uid: str
    namespace: str
    # Each pod's name and node. Where the record would grow too large, only the first ones.
    pods: tuple[tuple[str, str], ...]
    count: int
    rule: str
    message: str
    for_pod: str | None = None
    job: str | None = None
    # Those by which `explain` finds it, besides its pods'.
    names: tuple[str, ...] = ()

    def all_names(self) -> Iterator[str]:
        return chain(self.names, (name for name, _ in self.pods))

    def report(self) -> Eviction:
        pods, nodes = [name for name, _ in self.pods], sorted({node for _, node in self.pods})
        if self.job and self.count > 1:
            kind, _, name = self.job.partition(" ")
            who = f"{self.count} pods of {kind} {self.namespace}/{name} on {listed(nodes)} were"
        else:
            who = f"pod {self.namespace}/{listed(pods)} on {listed(nodes)} was"
        time, why = format_time(self.time), f": {_RULES[self.rule]}" if self.rule in _RULES else ""
        text = f"At {time}, {who} {self.message}. The rule was {self.rule}{why}."
        return Eviction(time, self.namespace, pods, self.job, nodes, self.rule, self.for_pod, text)


class Stored(msgspec.Struct, frozen=True):
    version: Literal[1]
    entries: list[Entry]


class History:
    def __init__(self, engine: EngineView, namespaces: set[str]) -> None:
        """A `Viewer` hides only names in those `namespaces`, so it is told of each that an entry has."""
        self._engine, self._namespaces = engine, namespaces
        # The oldest first.
        self.entries: list[Entry] = []
        # Rises with each decision.
        self.changes = 0

    def note(self, decision: Decision) -> None:
        engine, rule, now = self._engine, decision.act.rule, self._engine.ledger.now
        for pod in decision.pods if rule else ():
            self.changes += 1
            group, place = engine.groups.get(pod.uid), (pod.name, decision.node)
            job = " ".join(group.members.title) if group else None
            whom = None if decision.for_whom is None else str(decision.for_whom)
            names = names_of_job(engine, pod)
            new = Entry(now, pod.uid, pod.namespace, (place,), 1, rule, decision.message, whom, job, names)
            for at in reversed(range(len(self.entries))[-_LATEST_SEARCHED:]):
                if _is_one_decision(old := self.entries[at], new):
                    self.entries[at] = replace(old, pods=(*old.pods, place), count=old.count + 1)
                    break
            else:
                self.entries = [*self.entries[1 - KEPT :], new]

    def merge(self, recorded: Iterable[Entry]) -> None:
        known = {(each.time, each.uid): each for each in self.entries}
        for each in recorded:
            known[each.time, each.uid] = max(
                known.get((each.time, each.uid), each), each, key=lambda one: one.count
            )
            self._namespaces.update((each.namespace, (each.for_pod or "").partition("/")[0]))
        self.entries = [known[key] for key in sorted(known)][-KEPT:]

    def find(self, search: str, viewer: Viewer) -> list[Entry]:
        """The latest first."""
        seen, search = (
            (each for each in reversed(self.entries) if viewer.sees(each.namespace)),
            search.lower(),
        )
        return [
            each for each in seen if any(search in f"{each.namespace}/{name}" for name in each.all_names())
        ]

    def explain(self, namespace: str, name: str, present: Explanation | None) -> Explanation | None:
        """Adds what befell a pod or a job of that name to what is known of the present one, if any."""
        own = (each for each in reversed(self.entries) if each.namespace == namespace)
        past = [
            each.report().text for each in islice((each for each in own if name in each.all_names()), _TOLD)
        ]
        if present is not None:
            return replace(present, notes=[*present.notes, *past])
        return Explanation(namespace, name, "evicted", past[0], notes=past[1:]) if past else None


def packed_history(entries: list[Entry], most_bytes: int) -> bytes:
    """Large groups lose the names of their last pods before any entry is lost."""
    named = max((len(each.pods) for each in entries), default=1)
    while len(content := packed(Stored(1, entries))) > most_bytes:
        named //= 2
        entries = (
            [replace(each, pods=each.pods[:named]) for each in entries]
            if named
            else entries[len(entries) // 10 + 1 :]
        )
    return content


def _is_one_decision(old: Entry, new: Entry) -> bool:
    same = (old.namespace, old.job, old.rule, old.for_pod) == (new.namespace, new.job, new.rule, new.for_pod)
    is_soon = new.time - old.time < _ONE_DECISION_SECONDS
    return same and new.job is not None and is_soon and new.pods[0] not in old.pods
