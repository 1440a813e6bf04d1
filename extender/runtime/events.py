"""Kubernetes events about pods. They are rate-limited and never hold up a call."""

import asyncio
import logging
import time
import uuid

from cachetools import TTLCache

from extender.cluster.api import EVENTS, ApiError, Cluster, Json
from extender.engine.effects import Inform, Warn
from extender.model.kube import format_time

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
        self._sent = TTLCache[tuple[str, str, int], bool](_REMEMBERED, _REPEAT_SECONDS, time.monotonic)

    async def run(self) -> None:
        while True:
            event = await self._queue.get()
            try:
                await self._cluster.create(EVENTS, event["involvedObject"]["namespace"], event)
            except ApiError as error:
                log.info("an event was not recorded", extra={"reason": event["reason"], "cause": str(error)})

    def send(self, event: Inform) -> None:
        pod, reason, message = event.pod, event.reason, event.message
        key, now = (pod.uid, reason, hash(message)), format_time(time.time())
        if key in self._sent or self._queue.full() or not self._take_token(reason, time.monotonic()):
            return
        self._sent[key] = True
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
                "type": "Warning" if isinstance(event, Warn) else "Normal",
                "reason": reason,
                "message": message[:_LONGEST_MESSAGE],
                "source": {"component": self._arm},
                "reportingComponent": self._arm,
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )

    def _take_token(self, reason: str, now: float) -> bool:
        tokens, then = self._buckets.get(reason, (_BURST, now))
        tokens = min(_BURST, tokens + max(0, now - then) * _PER_SECOND)
        self._buckets[reason] = (tokens - 1 if tokens >= 1 else tokens, now)
        return tokens >= 1
