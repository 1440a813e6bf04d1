"""Kubernetes events. They are rate-limited and never hold up a call."""

import asyncio
import logging
import time
import uuid
from collections.abc import Container
from typing import NamedTuple

from cachetools import TTLCache

from extender.cluster.api import EVENTS, ApiError, Cluster, Json
from extender.engine.decisions import Act
from extender.explain.privacy import Viewer
from extender.model.back_off import BackOff
from extender.model.kube import Identity, format_time
from extender.model.pod import PodFacts

log = logging.getLogger(__name__)

# For each reason, so that a burst of bindings cannot crowd out a warning.
_BURST = 100
_PER_SECOND = 5
# For each pod and reason, the first few messages go at once. Then the pause doubles, to just under the hour
# for which the API server keeps an event.
_AT_ONCE = 3
_PAUSE = BackOff(300, 3000)
_REMEMBERED = 10_000
_QUEUED = 1000
_LONGEST_MESSAGE = 1024
_LONGEST_PREFIX = 200


class _Sent(NamedTuple):
    # The hashes of the first messages.
    messages: tuple[int, ...] = ()
    times: int = 0
    quiet_until: float = 0


class Events:
    def __init__(self, cluster: Cluster, arm: str, namespaces: Container[str]) -> None:
        self._namespaces = namespaces
        self._cluster = cluster
        self._arm = arm
        self._queue: asyncio.Queue[Json] = asyncio.Queue(_QUEUED)
        self._buckets: dict[str, tuple[float, float]] = {}
        self._sent = TTLCache[tuple[str, str], _Sent](_REMEMBERED, 2 * _PAUSE.longest, time.monotonic)

    async def run(self) -> None:
        while True:
            event = await self._queue.get()
            try:
                await self._cluster.create(EVENTS, event["involvedObject"]["namespace"], event)
            except ApiError as error:
                log.info("an event was not recorded", extra={"reason": event["reason"], "cause": str(error)})

    def send(self, subject: PodFacts | Identity, act: Act, message: str, kind: str = "Pod") -> None:
        reason, clock, now = act.event, time.monotonic(), format_time(time.time())
        sent = self._sent.get((subject.uid, reason), _Sent())
        is_news = len(sent.messages) < _AT_ONCE and hash(message) not in sent.messages
        if (
            not (is_news or clock >= sent.quiet_until)
            or self._queue.full()
            or not self._take_token(reason, clock)
        ):
            return
        messages, times = (*sent.messages, hash(message))[:_AT_ONCE], sent.times + 1
        self._sent[subject.uid, reason] = _Sent(messages, times, clock + _PAUSE.after(times))
        about = {
            "apiVersion": "v1",
            "kind": kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": subject.uid,
        }
        self._queue.put_nowait(
            {
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": {
                    "name": f"{subject.name[:_LONGEST_PREFIX].rstrip('.-')}.{uuid.uuid4().hex[:16]}"
                },
                "involvedObject": about,
                "type": act.severity,
                "reason": reason,
                "message": Viewer(subject.namespace, self._namespaces).text(message)[:_LONGEST_MESSAGE],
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
