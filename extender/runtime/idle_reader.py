"""Asks Prometheus which cards have gone unused, and tells the engine which pods are idle."""

import asyncio
import logging
import math
import time

import aiohttp
import msgspec

from extender.engine.events import IdleSeen
from extender.engine.view import EngineView
from extender.explain.idle import METRICS, Evidence, Metric, idle_among, in_whole_groups
from extender.model.errors import InputError, quoted
from extender.model.kube import decode
from extender.runtime.driver import Driver
from extender.runtime.pacing import paced

log = logging.getLogger(__name__)

_POLL_SECONDS = 30
_TIMEOUT = aiohttp.ClientTimeout(total=20)
# A series must have a sample in every step of this length, the last one too: twice the usual scrape interval.
_STEP_SECONDS = 120
_FEWEST_STEPS = 3
# For how many times `idle.after` a new leader looks back, to tell how long a pod has been idle.
_MOST_LOOKS_BACK = 168


class _Series(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Data(msgspec.Struct):
    result: list[_Series]


class _Reply(msgspec.Struct):
    data: _Data
    # Such as that one of several stores did not answer.
    warnings: list[str] = []


def peak_query(metric: Metric, seconds: float) -> str:
    """The highest value in that time, of each series that shows use or has no gap. Others are left out."""
    steps = max(_FEWEST_STEPS, math.ceil(seconds / _STEP_SECONDS))
    step, name = math.ceil(1000 * seconds / steps), metric.name
    peak, sampled = f"max_over_time({name}[{step * steps}ms])", f"count_over_time({name}[{step}ms])"
    throughout = f"count_over_time({sampled}[{step * steps}ms:{step}ms]) >= {steps}"
    return f"{peak} > {metric.noise} or ({peak} and {sampled} and {throughout})"


class IdleReader:
    def __init__(self, engine: EngineView, driver: Driver) -> None:
        self._engine, self._driver, self._settings = engine, driver, engine.settings.idle
        self._pause = min(_POLL_SECONDS, self._settings.after / _FEWEST_STEPS)
        # By UID, of single pods, whatever the rest of their groups do.
        self._since: dict[str, float] | None = None
        # Why it is not known which pods are idle.
        self.unknown: str | None = (
            "Prometheus has yet to be asked"
            if self._settings.prometheus_url
            else "idle.prometheusUrl is not set"
        )

    async def run(self) -> None:
        if self._settings.prometheus_url is None:
            return
        role = self._engine.role
        async with aiohttp.ClientSession(timeout=_TIMEOUT) as session:
            while True:
                if not (role.active or role.shadow):
                    self._forget("only the leader asks Prometheus")
                    await asyncio.sleep(1)
                    continue
                try:
                    await self.read(session)
                # Whatever goes wrong here must not stop the binds.
                except Exception as error:
                    cause = f"Prometheus cannot be read: {str(error) or 'it does not answer in time'}"
                    if cause != self.unknown:
                        log.warning("idle cards are unknown", extra={"cause": cause})
                    self._forget(cause)
                await asyncio.sleep(self._pause)

    async def read(self, session: aiohttp.ClientSession) -> None:
        engine, after, asked = self._engine, self._settings.after, self._driver.now()
        evidence = await self._evidence(session, 0)
        if not evidence.series:
            raise InputError(
                "it has no series of NVIDIA's DCGM exporter or HAMi's monitor that goes back idle.after"
            )
        old_enough = (uid for uid in list(engine.ledger.allocations) if engine.age_of(uid, asked) >= after)
        idle = await self._driver.run(idle_among(engine, old_enough, evidence))
        known, is_first = self._since or {}, self._since is None
        self._since = since = {uid: known.get(uid, asked - after) for uid in idle}
        await self._tell(since, asked)
        for looks in range(1, _MOST_LOOKS_BACK) if is_first else ():
            idle = {uid for uid in idle if engine.age_of(uid, asked) >= (looks + 1) * after}
            if not idle or self._driver.now() > asked + _POLL_SECONDS:
                break
            idle = await self._driver.run(
                idle_among(engine, idle, await self._evidence(session, looks * after))
            )
            since.update(dict.fromkeys(idle, asked - (looks + 1) * after))
        if is_first:
            await self._tell(since, asked)

    async def _tell(self, since: dict[str, float], asked: float) -> None:
        whole = await self._driver.run(in_whole_groups(self._engine, since))
        self.unknown = None
        self._driver.see(IdleSeen(whole, asked + self._pause + 2 * _POLL_SECONDS))

    def _forget(self, cause: str) -> None:
        self.unknown, self._since = cause, None
        self._driver.see(IdleSeen())

    async def _evidence(self, session: aiohttp.ClientSession, ago: float) -> Evidence:
        evidence, url = Evidence(), f"{str(self._settings.prometheus_url).rstrip('/')}/api/v1/query"
        when = {"time": f"{time.time() - ago:.3f}"} if ago else {}
        for metric in METRICS:
            query = {"query": peak_query(metric, self._settings.after), **when}
            async with session.get(url, params=query, allow_redirects=False) as response:
                body = await response.read()
            if response.status != 200:
                raise InputError(f"HTTP {response.status}: {quoted(body.decode(errors='replace'))}")
            reply = decode(body, _Reply)
            if reply.warnings:
                raise InputError(f"its answer may be incomplete: {quoted(reply.warnings[0])}")
            async for series in paced(reply.data.result):
                evidence.add(metric, series.metric, float(series.value[1]))
        return evidence
