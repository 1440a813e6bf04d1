"""Decides, count after count, which nodes are asked for, and when to stop asking."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.autoscaling.demand import Demand, Lack, count_demand
from extender.autoscaling.placeholders import Placeholders, placeholders_for, pool_key
from extender.engine.events import NodesCounted, ScaleUp
from extender.engine.view import EngineView
from extender.engine.work import Work
from extender.model.back_off import BackOff
from extender.model.kube import format_time
from extender.model.node import NodeFacts
from extender.model.words import listed

ROUND_SECONDS = 2
# Deadlines and hand-overs change the count with no change to the cluster.
_RECOUNT_SECONDS = 10
# While no pod waits, a count only learns the pools' shapes.
_QUIET_SECONDS = 60
# In times `timeouts.scaleUp`.
_REST = BackOff(1, 4)
_REFUSED_SECONDS = 60
# kube-scheduler has retried a pod several times by then.
_UNOFFERED_SECONDS = 180


class _Rest(NamedTuple):
    until: float
    cause: str


@dataclass
class _Book:
    """What is remembered of one pool."""

    since: float | None = None
    # At the last count, and as asked for then.
    lacking: int = 0
    asked: int = 0
    # By pod UID: when a node was first asked for on its behalf.
    first_asked: dict[str, float] = field(default_factory=dict)
    # By pod UID: an empty node that it fits, and since when.
    fits_since: dict[str, tuple[str, float]] = field(default_factory=dict)
    # By pod UID, and under None for all pods: until when the pool is not asked, and how often that was so.
    rests: dict[str | None, _Rest] = field(default_factory=dict)
    failures: dict[str | None, int] = field(default_factory=dict)


@dataclass
class Buyer:
    _engine: EngineView
    _books: dict[str, _Book] = field(default_factory=dict)
    _last_shapes: dict[str, list[NodeFacts]] = field(default_factory=dict)
    _demand: tuple[Hashable, Demand] | None = None
    _is_new_term: bool = True

    def stand_by(self) -> NodesCounted:
        self._books, self._demand, self._is_new_term = {}, None, True
        return NodesCounted(())

    def review(
        self, asking_since: Mapping[str, float], now: float
    ) -> Work[tuple[NodesCounted, dict[str, Placeholders]]]:
        """What to tell the engine, and each pool's placeholders. `asking_since` is from those that exist."""
        engine, scale_ups, placeholders = self._engine, [], {}
        demand = yield from self._count(now)
        for lack in demand.lacks:
            pool, book = lack.pool, self._books.setdefault(lack.pool.name, _Book())
            self._last_shapes[pool.name] = pool.shapes
            if self._is_new_term and (since := asking_since.get(pool_key(pool.name, engine.settings))):
                book.since, book.lacking = min(now, since), len(lack.new)
            # More is asked for only once two counts agree, since a pod may be just about to get its place.
            book.asked, book.lacking = min(len(lack.new), max(book.asked, book.lacking)), len(lack.new)
            self._follow(lack, book, now)
            self._watch_for_unoffered(lack, book, now)
            coming = sorted(lack.taken & pool.starting.keys())
            if book.since is None or not (book.asked or coming):
                continue
            nodes = [*(pool.starting[name] for name in coming), *lack.new[: book.asked]]
            scale_ups.append(ScaleUp(pool.name, book.since, book.asked, coming, lack.pods, nodes))
            if book.asked:
                placeholders[pool.name] = placeholders_for(pool, book.asked, book.since, engine.settings)
        self._is_new_term = False
        return NodesCounted(scale_ups, demand.passed_over, demand.setbacks, demand.kept), placeholders

    @property
    def awaits_second_count(self) -> bool:
        return any(book.lacking > book.asked for book in self._books.values())

    def refused(self, pool: str, cause: str, now: float) -> None:
        """The API server will not take the pool's placeholders."""
        text = f"No node of pool {pool} can be asked for, as its placeholder was refused: {cause}"
        self._books.setdefault(pool, _Book()).rests[None] = _Rest(now + _REFUSED_SECONDS, text)

    def _count(self, now: float) -> Work[Demand]:
        engine, ledger = self._engine, self._engine.ledger
        for book in self._books.values():
            book.rests = {key: rest for key, rest in book.rests.items() if now < rest.until}
            book.failures = {key: n for key, n in book.failures.items() if not key or key in engine.waiting}
        rests = [(pool, *book.rests) for pool, book in self._books.items()]
        waiting = tuple(engine.waiting), tuple(ledger.holds), tuple(engine.job_of)
        state: Hashable = ledger.openings, ledger.registrations, waiting, *rests, now // _RECOUNT_SECONDS
        if not engine.waiting:
            state = ledger.registrations, now // _QUIET_SECONDS
        if self._demand is None or self._demand[0] != state:
            self._demand = state, (yield from count_demand(engine, self._objection, self._last_shapes, now))
        return self._demand[1]

    def _objection(self, pool: str, uid: str) -> str | None:
        rests = self._books[pool].rests if pool in self._books else {}
        return rest.cause if (rest := rests.get(None) or rests.get(uid)) else None

    def _follow(self, lack: Lack, book: _Book, now: float) -> None:
        """Opens and closes the pool's scale-up, and gives up on one that leads nowhere."""
        pool, created = lack.pool, self._engine.scale_ups.created
        newest = max((created.get(node.name, 0) for node in pool.nodes if node.cards), default=0)
        if book.since is not None and newest > book.since:
            book.failures.pop(None, None)
        book.first_asked = {uid: book.first_asked.get(uid, now) for uid in lack.pods}
        if not (lack.new or lack.taken & pool.starting.keys()):
            book.since = None
            return
        book.since = now if book.since is None else book.since
        patience = self._engine.settings.timeouts.scale_up
        if lack.new and now >= max(book.since, newest) + patience and not pool.starting:
            cause = f"Pool {pool.name} gave no usable node in {patience:g} s: it may be at its limit, or the "
            self._rest(book, None, f"{cause}cloud may have none.", now)
            book.since, book.asked, book.lacking = None, 0, 0
        for uid in lack.lacking if lack.idle else ():
            # Creation times are whole seconds.
            if in_vain := [name for name in lack.idle if created.get(name, 0) >= int(book.first_asked[uid])]:
                cause = (
                    f"Pool {pool.name} gave {listed(in_vain)}, which a volume, a zone or a rack rules out."
                )
                self._rest(book, uid, cause, now)
                book.asked = book.lacking = 0

    def _watch_for_unoffered(self, lack: Lack, book: _Book, now: float) -> None:
        """Only kube-scheduler judges volumes. Such a pod would have node after node bought and removed."""
        known = {uid: (name, now) for uid, name in lack.fitting.items()} | book.fits_since
        waiting, empty = self._engine.waiting, lack.pool.empty
        book.fits_since = {uid: fit for uid, fit in known.items() if uid in waiting and fit[0] in empty}
        for uid, (name, since) in book.fits_since.items():
            if now >= since + _UNOFFERED_SECONDS and uid in lack.fitting and uid not in book.rests:
                self._rest(
                    book, uid, f"kube-scheduler does not offer it {name} of pool {lack.pool.name}.", now
                )

    def _rest(self, book: _Book, uid: str | None, cause: str, now: float) -> None:
        book.failures[uid] = book.failures.get(uid, 0) + 1
        until = now + _REST.after(book.failures[uid]) * self._engine.settings.timeouts.scale_up
        book.rests[uid] = _Rest(until, f"{cause} It is asked again at {format_time(until)}.")
