"""Keeps autoscalers from removing a node on which cards are kept for a job. They see no hold."""

import logging
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from extender.cluster.api import NODES, ApiError, Cluster
from extender.engine.events import ObjectSeen
from extender.engine.view import EngineView
from extender.model import kube
from extender.model.errors import InputError
from extender.model.guards import GUARDED, NODE_GUARDS
from extender.runtime.driver import Driver

log = logging.getLogger(__name__)

# Most holds become bookings sooner. Karpenter looks at a node again 15 s after it has chosen it.
_BRIEF_SECONDS = 3
# A guard outlasts its cause by this long, in which a new leader also finds out what is kept.
_LINGER_SECONDS = 10
_RETRY_SECONDS = 3
_WATCHED = (GUARDED, *NODE_GUARDS)


class _Mark(msgspec.Struct, frozen=True):
    version: Literal[1]
    # The install's `schedulerName`.
    by: str
    keys: list[str]


@dataclass
class NodeGuards:
    _engine: EngineView
    _driver: Driver
    _cluster: Cluster
    # By node, those of the watched annotations that it has. Most have none.
    _annotations: dict[str, dict[str, str]] = field(default_factory=dict)
    # By node: since when it has been kept; when it last was; and when it may next be written to.
    _kept_since: dict[str, float] = field(default_factory=dict)
    _last_kept: dict[str, float] = field(default_factory=dict)
    _rests_until: dict[str, float] = field(default_factory=dict)

    def see(self, event: ObjectSeen) -> None:
        known = event.seen.metadata.annotations if isinstance(event.seen, kube.Node) else {}
        if found := {key: known[key] for key in _WATCHED if key in known}:
            self._annotations[event.name] = found
        else:
            self._annotations.pop(event.name, None)

    async def work(self) -> None:
        if not self._engine.role.active or self._driver.why_stale():
            self._last_kept.clear()
            return
        now, marks = self._driver.now(), self._marks()
        self._kept_since = {name: self._kept_since.get(name, now) for name in self._kept()}
        self._last_kept = {
            name: now if name in self._kept_since else self._last_kept.get(name, now) for name in marks
        }
        self._rests_until = {name: until for name, until in self._rests_until.items() if now < until}
        for name, since in self._kept_since.items():
            present = self._annotations.get(name, {})
            keys = [key for key in NODE_GUARDS if key not in present]
            if keys and now >= since + _BRIEF_SECONDS and (name in marks or GUARDED not in present):
                ours = sorted({*keys, *(marks[name].keys if name in marks else ())})
                mark = msgspec.json.encode(_Mark(1, self._engine.settings.scheduler_name, ours)).decode()
                await self._write(name, {GUARDED: mark, **{key: NODE_GUARDS[key] for key in keys}})
        for name, mark_there in marks.items():
            if now >= self._last_kept[name] + _LINGER_SECONDS:
                await self._write(name, dict.fromkeys((GUARDED, *NODE_GUARDS.keys() & mark_there.keys)))

    def _kept(self) -> set[str]:
        """A node that takes one pod after another needs no guard beside theirs."""
        engine, ledger = self._engine, self._engine.ledger
        if not engine.settings.guard_scale_down:
            return set()
        holds = [each for each in ledger.holds.values() if ledger.node(each.node).is_hamis and each.uses]
        kept = {each.node for each in holds if each.kind.is_stand_in or each.pod.uid in ledger.nominations}
        for name in {each.node for each in holds} - kept:
            there = ledger.node(name).allocations
            if all(
                uid in ledger.holds or not each.uses or each.pod.terminating for uid, each in there.items()
            ):
                kept.add(name)
        return kept.union(engine.scale_ups.kept)

    def _marks(self) -> dict[str, _Mark]:
        """This install's."""
        marks = {}
        for name, present in self._annotations.items():
            try:
                mark = kube.decode(present[GUARDED], _Mark) if GUARDED in present else None
            except InputError:
                continue
            if mark and mark.by == self._engine.settings.scheduler_name:
                marks[name] = mark
        return marks

    async def _write(self, name: str, annotations: dict[str, str | None]) -> None:
        if name in self._rests_until or not self._engine.role.active:
            return
        # After a write that lands too, since the watch may be slow to show it.
        self._rests_until[name] = self._driver.now() + _RETRY_SECONDS
        try:
            await self._cluster.patch(NODES, None, name, {"metadata": {"annotations": annotations}})
        except ApiError as error:
            if not error.is_missing:
                log.warning("a node's guard was not written", extra={"node": name, "cause": str(error)})
