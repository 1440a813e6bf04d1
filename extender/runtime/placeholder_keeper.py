"""Keeps the cluster's placeholders equal to those that the buyer wants."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from extender.autoscaling.buyer import ROUND_SECONDS, Buyer
from extender.autoscaling.placeholders import UNSCHEDULABLE, Note, Placeholders, scheduler_name
from extender.cluster.api import CONFIG_MAPS, PODS, ApiError, Cluster
from extender.engine.events import ObjectSeen
from extender.engine.view import EngineView
from extender.model import kube, names
from extender.model.errors import InputError
from extender.runtime.driver import Driver
from extender.runtime.follower import Follower
from extender.runtime.mirror import NamedMirror

log = logging.getLogger(__name__)

# Counting takes about one part in this many of the time, unless nodes are about to be asked for.
_REST_PER_WORK = 10
_LONGEST_REST_SECONDS = 60


class PlaceholderKeeper:
    def __init__(
        self, engine: EngineView, driver: Driver, cluster: Cluster, owner: tuple[str, str] | None
    ) -> None:
        """`owner` is the namespace and name of a ConfigMap, with which the placeholders are deleted."""
        self._engine, self._driver, self._cluster, self._buyer = engine, driver, cluster, Buyer(engine)
        self._namespace, self._owner = owner or ("default", "")
        self._existing: dict[str, kube.Pod] = {}
        self.follower = Follower(
            cluster,
            replace(PODS, label=names.PLACEHOLDER),
            NamedMirror(kube.Pod, self._see),
            engine.settings.timeouts.stale,
        )

    async def work(self) -> None:
        """One round."""
        driver = self._driver
        if not self._engine.role.active:
            driver.see(self._buyer.stand_by())
            return
        if driver.why_stale() or not self.follower.fresh:
            return
        notes = ((pod, _note_on(pod)) for pod in self._existing.values())
        since = {pod.metadata.labels[names.PLACEHOLDER]: note.since for pod, note in notes if note}
        counted, wanted = await driver.run(self._buyer.review(since, started := driver.now()))
        driver.see(counted)
        spent = 0 if self._buyer.awaits_second_count else driver.now() - started
        try:
            await self._write(wanted)
        except ApiError as error:
            log.warning("cannot keep up with the placeholders", extra={"cause": str(error)})
        await asyncio.sleep(min(_LONGEST_REST_SECONDS, max(ROUND_SECONDS, _REST_PER_WORK * spent)))

    def _see(self, event: ObjectSeen) -> None:
        pod = event.seen
        if event.namespace != self._namespace:
            return
        is_placeholder = isinstance(pod, kube.Pod) and names.PLACEHOLDER in pod.metadata.labels
        if is_placeholder and pod.spec.scheduler_name == scheduler_name(self._engine.settings):
            self._existing[event.name] = pod
        else:
            self._existing.pop(event.name, None)

    async def _write(self, wanted: Mapping[str, Placeholders]) -> None:
        """The outdated go first: too few for a moment cost nothing, and too many buy a node."""
        manifests = {pool: each.manifests() for pool, each in wanted.items()}
        notes = {
            name: pod["metadata"]["annotations"] for each in manifests.values() for name, pod in each.items()
        }
        current = {}
        for name, pod in list(self._existing.items()):
            if name in notes and notes[name].items() <= pod.metadata.annotations.items():
                current[name] = pod
            elif self._engine.role.active:
                await self._delete(pod)
        for pool, each in manifests.items():
            try:
                await self._complete(each, current)
            except ApiError as error:
                if error.is_transient:
                    raise
                self._buyer.refused(pool, str(error), self._driver.now())

    async def _complete(
        self, manifests: Mapping[str, dict[str, Any]], current: Mapping[str, kube.Pod]
    ) -> None:
        owners = await self._owners() if manifests.keys() - current.keys() else []
        for name, pod in manifests.items():
            if not self._engine.role.active or (name in current and current[name].status.conditions):
                continue
            try:
                if name not in current:
                    metadata = pod["metadata"] | {"ownerReferences": owners}
                    await self._cluster.create(PODS, self._namespace, pod | {"metadata": metadata})
                await self._cluster.patch_pod_status(self._namespace, name, {"conditions": [UNSCHEDULABLE]})
            except ApiError as error:
                # Our view is behind, and the next round's will not be.
                if not (error.is_conflict or (error.is_missing and name in current)):
                    raise

    async def _delete(self, pod: kube.Pod) -> None:
        try:
            await self._cluster.delete_pod(self._namespace, pod.metadata.name, pod.uid)
        except ApiError as error:
            if not (error.is_missing or error.is_conflict):
                raise

    async def _owners(self) -> list[dict[str, str]]:
        if not self._owner:
            return []
        found = kube.decode(
            await self._cluster.get(CONFIG_MAPS, self._namespace, self._owner), kube.Identified
        )
        return [
            {"apiVersion": "v1", "kind": CONFIG_MAPS.kind, "name": self._owner, "uid": found.metadata.uid}
        ]


def _note_on(pod: kube.Pod) -> Note | None:
    try:
        return kube.decode(pod.metadata.annotations.get(names.PLACEHOLDER, ""), Note)
    except InputError:
        return None
