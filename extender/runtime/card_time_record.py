"""Keeps on a Lease how far card time has been counted, so that each second counts on just one replica."""

import math

from extender.cluster.api import ApiError, Cluster
from extender.explain.card_time import CardTime, Stretch
from extender.model import kube, names
from extender.runtime.leadership import LEASES, standby_lease


class CardTimeRecord:
    """It is on the standbys' Lease, since the other one is kube-scheduler's to write."""

    def __init__(self, cluster: Cluster, lease: tuple[str, str], meter: CardTime) -> None:
        """`lease` is the namespace and name of kube-scheduler's Lease."""
        self._cluster, self._meter = cluster, meter
        self._namespace, self._name = lease[0], standby_lease(lease[1])
        # The stretch of a write that failed, which may have landed all the same.
        self._in_doubt: Stretch | None = None

    async def sync(self, *, may_count: bool) -> None:
        """One round. Raises `ApiError`."""
        seen = await self._read()
        counted_to = _time_in(seen.annotations.get(names.COUNTED_TO, "")) if seen else None
        doubted, self._in_doubt = self._in_doubt, None
        if doubted is not None and doubted.end == counted_to:
            self._meter.add(doubted.seconds)
        self._meter.see_record(counted_to)
        if not may_count or (stretch := self._meter.due()) is None:
            return
        metadata = {"annotations": {names.COUNTED_TO: repr(stretch.end)}}
        try:
            if seen is None:
                lease = {"metadata": {"name": self._name, **metadata}}
                await self._cluster.create(LEASES, self._namespace, lease)
            else:
                # Of two replicas that both think they lead, only one can write on this version.
                patch = {"metadata": {"resourceVersion": seen.resource_version, **metadata}}
                await self._cluster.patch(LEASES, self._namespace, self._name, patch)
        except ApiError as error:
            if not error.is_conflict:
                self._in_doubt = stretch
                raise
        else:
            self._meter.add(stretch.seconds)

    async def _read(self) -> kube.Metadata | None:
        try:
            return kube.decode(
                await self._cluster.get(LEASES, self._namespace, self._name), kube.Named
            ).metadata
        except ApiError as error:
            if error.is_missing:
                return None
            raise


def _time_in(text: str) -> float | None:
    try:
        moment = float(text)
    except ValueError:
        return None
    return moment if 0 < moment < math.inf else None
