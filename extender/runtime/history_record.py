"""Keeps the history of evictions in a ConfigMap, so that the next leader has it."""

import asyncio
import math

from extender.cluster.api import ApiError, Cluster
from extender.explain.history import History, Stored, packed_history
from extender.runtime.config_maps import MOST_BYTES, ConfigMap

_KEY = "evictions"
_REREAD_SECONDS = 60


class HistoryRecord:
    def __init__(self, cluster: Cluster, lease: tuple[str, str], history: History) -> None:
        """It is named after kube-scheduler's Lease, and lies beside that."""
        self._map, self._history = ConfigMap(cluster, lease[0], f"{lease[1]}.history"), history
        self._written, self._read_at, self._led = 0, -math.inf, False

    async def sync(self, now: float, *, leads: bool) -> None:
        """A replica that has just lost the lead still adds what it decided. Raises `ApiError`."""
        history = self._history
        if history.changes == self._written and leads == self._led and now < self._read_at + _REREAD_SECONDS:
            return
        seen = await self._map.read()
        if (stored := self._map.record(seen, _KEY, Stored)) is not None:
            history.merge(stored.entries)
        self._read_at, self._led, changes = now, leads, history.changes
        if changes != self._written:
            content = await asyncio.to_thread(packed_history, history.entries.copy(), MOST_BYTES)
            try:
                await self._map.write(seen, {_KEY: content})
            except ApiError as error:
                if not error.is_conflict:
                    raise
            else:
                self._written = changes
