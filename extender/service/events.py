"""Kubernetes events about pods. They are rate-limited and never hold up a call."""

import asyncio
import logging
import time
import uuid

from cachetools import FIFOCache

from extender.cluster.api import EVENTS, ApiError, Cluster, Json
from extender.model.kube import format_time
from extender.model.pod import PodFacts

log = logging.getLogger(__name__)

# For each reason, so that a burst of bindings cannot crowd out a warning.
_BURST = 100
_PER_SECOND = 5
_REPEAT_SECONDS = 300
_REMEMBERED = 10_000
_QUEUED = 1000
_LONGEST_MESSAGE = 1024
_LONGEST_PREFIX = 200


class Events:
    def __init__(self, cluster: Cluster, arm: str) -> None:
        self._cluster = cluster
        self._arm = arm
        self._queue: asyncio.Queue[Json] = asyncio.Queue(_QUEUED)
        self._buckets: dict[str, tuple[float, float]] = {}
        self._sent = FIFOCache[tuple[str, str, int], float](_REMEMBERED)
        self.enabled = False

    def normal(self, pod: PodFacts, reason: str, message: str) -> None:
        self._emit(pod, "Normal", reason, message)

    def warning(self, pod: PodFacts, reason: str, message: str) -> None:
        self._emit(pod, "Warning", reason, message)

    async def run(self) -> None:
        while True:
            event = await self._queue.get()
            try:
                await self._cluster.create(EVENTS, event["involvedObject"]["namespace"], event)
            except ApiError as error:
                log.info("an event was not recorded", extra={"reason": event["reason"], "cause": str(error)})

    def _emit(self, pod: PodFacts, kind: str, reason: str, message: str) -> None:
        now, key = time.time(), (pod.uid, reason, hash(message))
        repeated = key in self._sent and now - self._sent[key] < _REPEAT_SECONDS
        if not self.enabled or repeated or self._queue.full() or not self._take_token(reason, now):
            return
        self._sent[key] = now
        about = {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": pod.namespace,
            "name": pod.name,
            "uid": pod.uid,
        }
        self._queue.put_nowait(
            {
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": {"name": f"{pod.name[:_LONGEST_PREFIX].rstrip('.-')}.{uuid.uuid4().hex[:16]}"},
                "involvedObject": about,
                "type": kind,
                "reason": reason,
                "message": message[:_LONGEST_MESSAGE],
                "source": {"component": self._arm},
                "reportingComponent": self._arm,
                "firstTimestamp": format_time(now),
                "lastTimestamp": format_time(now),
                "count": 1,
            }
        )

    def _take_token(self, reason: str, now: float) -> bool:
        tokens, then = self._buckets.get(reason, (_BURST, now))
        tokens = min(_BURST, tokens + max(0, now - then) * _PER_SECOND)
        self._buckets[reason] = (tokens - 1 if tokens >= 1 else tokens, now)
        return tokens >= 1
