"""A seeded stream of pods that keeps the cluster a little more than full."""

import asyncio
import itertools
import random
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from itertools import starmap
from typing import Any

from dev import records
from dev.api import Api
from dev.device_plugin import persistently
from dev.kubelet import Kubelet
from dev.objects import (
    MOVABLE,
    RACK,
    Json,
    container,
    gpu_pod,
    guarantee,
    in_group,
    manifest,
    name_of,
    pod,
    with_metadata,
)
from dev.pod_rules import with_random_rule
from dev.soak.fleet import claim_request, fleet_request

RIVAL = "rival"
URGENT = manifest("scheduling.k8s.io/v1", "PriorityClass", "soak-urgent", value=1000)
GUARDED = {"guarded": "yes"}
BUDGET = manifest(
    "policy/v1",
    "PodDisruptionBudget",
    "guarded",
    "default",
    spec={"minAvailable": 2, "selector": {"matchLabels": GUARDED}},
)
# No Job controller runs, so they are owners and no more. One eviction would fail the first.
BACKOFF_LIMITS = {"fragile": 0, "sturdy": 1000}
# The units that are for the MIG node or the stock node.
FLEET_SHARE = 0.25
DRA_SHARE = 0.15
KINDS = {"single": 40, "rival": 30, "group": 12, "preemptor": 10, "urgent group": 3, "cpu": 5, "owed": 8}
# The one namespace may take room back from the other, which only borrows.
GUARANTEES = {"owed": 48000, "default": 0}
STEP_SECONDS = 0.1
# A unit is one pod or one group.
LIVE_UNITS = 32


def _claiming_pod(name: str, cpu: int | None = None, **spec: Any) -> Json:
    return pod(name, container(cpu=cpu), **spec)


class Workload:
    def __init__(self, api: Api, kubelet: Kubelet, seed: int, *, with_claims: bool = False) -> None:
        self.created = 0
        self._dra_share = DRA_SHARE if with_claims else 0
        self._api = api
        self._kubelet = kubelet
        self._random = random.Random(f"workload {seed}")
        self._live: list[list[Json]] = []
        self._owners: list[Json] = []
        self._turn = asyncio.Lock()

    async def run(self, stop: asyncio.Event) -> None:
        """Stops between steps only, so that no group is left half made."""
        for each in (
            URGENT,
            BUDGET,
            manifest("v1", "Namespace", "owed"),
            *starmap(guarantee, GUARANTEES.items()),
        ):
            await persistently(partial(self._api.ensure, each))
        for name, limit in BACKOFF_LIMITS.items():
            template = {"spec": {"restartPolicy": "Never", "containers": [container()]}}
            job = manifest(
                "batch/v1", "Job", name, "default", spec={"backoffLimit": limit, "template": template}
            )
            await persistently(partial(self._api.ensure, job))
            uid = records.uid_of(await persistently(partial(self._api.get, "Job", name)))
            self._owners.append(
                {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": True}
            )
        for number in itertools.count():
            async with self._turn:
                await self._step(number)
            await asyncio.sleep(STEP_SECONDS)
            if stop.is_set():
                return

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        async with self._turn:
            yield

    async def thin_out(self) -> None:
        """Ends what waits, and enough of the rest to leave most nodes a slot."""
        await self.end_waiting()
        while len(self._live) > LIVE_UNITS // 3:
            await self.end(self._live.pop(0))

    async def end_waiting(self) -> None:
        waiting = {name_of(each) for each in await self._api.items("Pod") if not records.node_of(each)}
        for unit in [unit for unit in self._live if waiting & set(map(name_of, unit))]:
            self._live.remove(unit)
            await self.end(unit)

    async def _step(self, number: int) -> None:
        if len(self._live) >= LIVE_UNITS:
            await self.end(self._live.pop(self._random.randrange(len(self._live))))
        (kind,) = self._random.choices(list(KINDS), list(KINDS.values()))
        unit = self._build(kind, f"{kind.replace(' ', '-')}-{number}")
        owners = self._random.choice([[], *([each] for each in self._owners)])
        for member in unit:
            await self._create(member | {"metadata": member["metadata"] | {"ownerReferences": owners}})
        self._live.append(unit)
        self.created += len(unit)

    def _build(self, kind: str, name: str) -> list[Json]:
        choose = self._random.choice
        if kind == "cpu":
            return [pod(name, container(cpu=choose([1, 8])))]
        request: Json = choose(
            [
                {"gpumem": choose([2000, 4000, 6000, 9000, 12000])},
                {"gpumem": choose([2000, 4000]), "cores": choose([30, 60])},
                {"gpumem": choose([3000, 7000]), "gpus": 2},
                {"percent": choose([0, 25, 50])},
            ]
        )
        if self._random.random() < FLEET_SHARE:
            request = fleet_request(self._random, shares_only=kind == "rival")
        if kind == "owed":
            return [gpu_pod(name, namespace=kind, **request)]
        build: Callable[..., Json] = gpu_pod
        if self._random.random() < self._dra_share:
            build, request = _claiming_pod, claim_request(self._random, may_share=not kind.endswith("group"))
        request |= choose([{}, {"activeDeadlineSeconds": 600}, {"activeDeadlineSeconds": 6000}])
        if kind == "rival":
            request["schedulerName"] = RIVAL
        if kind in ("preemptor", "urgent group"):
            request["priorityClassName"] = name_of(URGENT)
        if kind.endswith("group"):
            members = [build(f"{name}-{rank}", **request) for rank in range(choose([2, 3, 4]))]
            return in_group(with_random_rule(members, name, self._random), name, required=RACK)
        labels, annotations = choose([{}, {}, {}, GUARDED]), choose([{}, MOVABLE, MOVABLE])
        single = with_metadata(build(name, cpu=1, **request), labels=labels, annotations=annotations)
        return with_random_rule([single], name, self._random)

    async def _create(self, member: Json) -> None:
        await persistently(lambda: self._api.ensure(member))

    async def end(self, unit: list[Json]) -> None:
        succeeds = self._random.random() < 0.2
        names = set(map(name_of, unit))
        for current in [each for each in self._kubelet.pods.by_uid.values() if name_of(each) in names]:
            if succeeds and records.phase_of(current) == "Running":
                await self._kubelet.end(current, "Succeeded")
        for member in sorted(unit, key=name_of):
            await persistently(
                partial(self._api.delete, "Pod", name_of(member), member["metadata"]["namespace"])
            )
