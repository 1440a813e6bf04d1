"""Keeps the daily card-hours in ConfigMaps.

One holds the day that is being counted, together with how far. Both change in one write, which only one
replica can make, so no second counts twice. A day that is over is copied to the archive of its month first.
"""

import asyncio
import heapq
from collections.abc import Callable
from datetime import date

from extender.cluster.api import ApiError, Cluster
from extender.engine.events import PastUseRead
from extender.engine.view import EngineView
from extender.explain.card_time import CardTime, Stretch
from extender.explain.usage import DAY, DAY_BYTES, KEPT_DAYS, Day, date_of, day_of, packed_day
from extender.model import kube, names
from extender.model.errors import InputError
from extender.runtime.config_maps import MOST_BYTES, ConfigMap, Content
from extender.runtime.leadership import LEASES, standby_lease

_KEY = "today"
# They are used in turn, so their number is fixed. The chart grants each by name.
ARCHIVES, _DAYS_EACH = 15, 30
_MOST_TEAMS = 5000
_CLOCK_SKEW_SECONDS = 300


class UsageRecord:
    def __init__(
        self,
        cluster: Cluster,
        lease: tuple[str, str],
        engine: EngineView,
        meter: CardTime,
        tell: Callable[[PastUseRead], None],
    ) -> None:
        """They are named after kube-scheduler's Lease, and lie beside that."""
        self._cluster, self._engine, self._meter, self._tell = cluster, engine, meter, tell
        self._namespace, name = lease
        self._lease, self._head = standby_lease(name), ConfigMap(cluster, self._namespace, f"{name}.usage")
        self._archives = [ConfigMap(cluster, self._namespace, f"{name}.usage-{at}") for at in range(ARCHIVES)]
        # The stretch of a write that failed, which may have landed all the same.
        self._in_doubt: Stretch | None = None
        # How far the record was counted when this replica last wrote it, or took the teams' past from it.
        self._known: float | None = None
        # The day before which the archives have been read.
        self._read_before: int | None = None
        self._totals = meter.totals
        self._totals.note = "They have yet to be read."

    async def sync(self, now: float, *, may_count: bool) -> None:
        """Raises `ApiError`, or `InputError` for a record that cannot be read."""
        try:
            while await self._count_on(now, may_count=may_count):
                pass
            if self._read_before != self._totals.day:
                await self._read_archives()
        except (ApiError, InputError) as error:
            self._totals.note = f"They cannot be kept up to date: {error}"
            raise
        self._totals.note = None

    async def _count_on(self, now: float, *, may_count: bool) -> bool:
        """Up to the last measurement, or to a midnight before that. Returns whether more is left."""
        seen = await self._head.read()
        stored = self._head.record(seen, _KEY, Day)
        counted_to = stored.counted_to if stored else await self._counted_by_0_2(now)
        doubted, self._in_doubt = self._in_doubt, None
        if doubted is not None and doubted.end == counted_to:
            self._meter.add(doubted.seconds)
        self._meter.see_record(counted_to)
        if stored is not None:
            self._follow(stored, now)
        if not may_count or (stretch := self._meter.due()) is None:
            return False
        try:
            await self._write(seen, stored, stretch)
        except ApiError as error:
            if not error.is_conflict:
                self._in_doubt = stretch
                raise
            return False
        self._meter.add(stretch.seconds)
        if stored is None and counted_to is not None:
            # After a rollback, 0.2.0 would count all the time since once more.
            erased = {"metadata": {"annotations": {names.COUNTED_TO: None}}}
            await self._cluster.patch(LEASES, self._namespace, self._lease, erased)
        return stretch.end % DAY == 0

    def _follow(self, stored: Day, now: float) -> None:
        self._totals.day, self._totals.today = stored.day, stored.by_account
        if stored.counted_to > now + _CLOCK_SKEW_SECONDS:
            raise InputError(
                f"they are counted up to {kube.format_time(stored.counted_to)}; check the clocks"
            )
        if stored.counted_to != self._known and self._engine.role.loaded:
            self._known = stored.counted_to
            self._tell(PastUseRead(stored.past_use, stored.counted_to))

    async def _write(self, seen: Content | None, stored: Day | None, stretch: Stretch) -> None:
        seconds = stored.by_account if stored and stored.day == stretch.day else {}
        if stored is not None and stored.day != stretch.day and stored.seconds:
            await self._archive(stored)
        for account, more in stretch.seconds.items():
            seconds[account] = seconds.get(account, 0) + more
        past = self._engine.teams.past_use(stretch.end)
        past = {name: round(past[name]) for name in heapq.nlargest(_MOST_TEAMS, past, key=past.__getitem__)}
        day = Day(1, stretch.day, [], stretch.end, past)
        await self._head.write(seen, {_KEY: await asyncio.to_thread(packed_day, day, seconds, MOST_BYTES)})
        self._totals.day, self._totals.today, self._known = stretch.day, seconds, stretch.end

    async def _archive(self, ended: Day) -> None:
        """It writes the same however often it is done, and drops the days of that archive's last turn."""
        month = ended.day // _DAYS_EACH
        seen = await (archive := self._archives[month % ARCHIVES]).read()
        old = (key for key, day in _days_in(seen).items() if day // _DAYS_EACH < month)
        content = await asyncio.to_thread(packed_day, Day(1, ended.day, []), ended.by_account, DAY_BYTES)
        await archive.write(seen, {**dict.fromkeys(old), date_of(ended.day): content})

    async def _read_archives(self) -> None:
        closed, today = {}, self._totals.day
        for archive in self._archives if today else ():
            seen = await archive.read()
            for key, day in _days_in(seen).items():
                if seen is not None and day >= today - KEPT_DAYS:
                    closed[day] = seen.binary_data[key]
        self._totals.closed, self._read_before = closed, today

    async def _counted_by_0_2(self, now: float) -> float | None:
        """Release 0.2.0 kept only how far it had counted, on the standbys' Lease. We go on from there."""
        try:
            lease = kube.decode(await self._cluster.get(LEASES, self._namespace, self._lease), kube.Named)
            moment = float(lease.metadata.annotations.get(names.COUNTED_TO, ""))
        except ValueError:
            return None
        except ApiError as error:
            if error.is_missing:
                return None
            raise
        return max(moment, now - KEPT_DAYS * DAY) if 0 < moment < now + _CLOCK_SKEW_SECONDS else None


def _days_in(seen: Content | None) -> dict[str, int]:
    days = {}
    for key in seen.binary_data if seen else ():
        try:
            days[key] = day_of(date.fromisoformat(key))
        except ValueError:
            continue
    return days
