"""A stand-in for Karpenter, written from its source after 1.14.0.

Each NodePool has one instance type, `consolidationPolicy: WhenEmptyOrUnderutilized` and a budget of 100%.
Left out: drift, expiry, disruption budgets, and replacing a node with a cheaper one.
"""

import asyncio
import math
import time
from collections.abc import Sequence

from dev import records
from dev.api import Api
from dev.autoscalers.interface import NOT_READY, Pace, Pool
from dev.autoscalers.stand_in import Simulation, StandIn, has_gpus, has_started, requested
from dev.objects import GPU, HOSTNAME, Json, annotations_of
from dev.pod_rules import REQUIRED

# Seconds. The real program takes the same as --FLAG=Ns, and in each NodePool.
FLAGS = {"batch-idle-duration": 1, "batch-max-duration": 2}
CONSOLIDATE_AFTER = 5
# No flag sets these.
_REQUEUE_SECONDS, _POLLING_SECONDS, _VALIDATION_SECONDS = 10, 10, 15
_NOMINATION_SECONDS = max(10, 2 * FLAGS["batch-max-duration"])
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_TAINT = "karpenter.sh/disrupted"


class Karpenter(StandIn):
    # A command that fails its validation delays the next.
    pace = Pace(
        to_launch=_REQUEUE_SECONDS + 3,
        to_remove=_NOMINATION_SECONDS + _POLLING_SECONDS + 2 * _VALIDATION_SECONDS,
    )

    def __init__(self, api: Api, pools: Sequence[Pool]) -> None:
        super().__init__(api, pools)
        self._pods.listeners.append(self._on_pod)
        # By pod UID: when it next triggers a batch.
        self._requeued: dict[str, float] = {}
        # The NodeClaims that were made for a pod which asks for a GPU.
        self._needs_gpus: set[str] = set()
        # By node: since when it is initialised, or last had a pod come or go; and until when it is nominated.
        self._quiet_since: dict[str, float] = {}
        self._nominated_until: dict[str, float] = {}

    def _start(self) -> None:
        self._tasks.spawn(self._provision())
        self._tasks.spawn(self._disrupt())

    def _on_pod(self, before: Json | None, after: Json | None) -> None:
        def state(pod: Json | None) -> str:
            return str(records.node_of(pod)) if pod and records.occupies_node(pod) and _is_active(pod) else ""

        for name in (
            {state(before), state(after)} & self._quiet_since.keys() if state(before) != state(after) else ()
        ):
            self._quiet_since[name] = time.monotonic()
        if after:
            self._requeued.pop(records.uid_of(after), None)

    async def _provision(self) -> None:
        """controllers/provisioning: a pod triggers a batch when it changes, and every ten seconds."""
        first = last = math.inf
        while True:
            await asyncio.sleep(0.1)
            now = time.monotonic()
            for name, node in self.nodes.items():
                if (
                    name in self._instances
                    and has_started(node)
                    and (has_gpus(node) or name not in self._needs_gpus)
                ):
                    self._quiet_since.setdefault(name, now)
            for uid in map(records.uid_of, self.unschedulable_pods):
                if now >= self._requeued.get(uid, 0):
                    self._requeued[uid], first, last = now + _REQUEUE_SECONDS, min(first, now), now
            if now >= min(last + FLAGS["batch-idle-duration"], first + FLAGS["batch-max-duration"]):
                first = last = math.inf
                self._schedule(now)

    def _schedule(self, now: float) -> None:
        """A launch that finds no machine deletes its NodeClaim, so such a pool is passed over."""
        state, claims = self._state(), dict[str, Pool]()
        existing = list(state.nodes)
        for pod in self._pending():
            if name := state.place(pod, existing):
                self._nominated_until[name] = now + _NOMINATION_SECONDS
            elif state.place(pod, claims) is None:
                for pool in self._pools:
                    has_room = self._size(pool) + list(claims.values()).count(pool) < pool.limit
                    name = f"claim-{len(claims)}"
                    if pool.in_stock and has_room and state.place_on_new(pod, pool.template(name)):
                        claims[name] = pool
                        break
        for name, pool in claims.items():
            self._launch(pool)
            if any(requested(pod, GPU) for pod in state.on(name)):
                self._needs_gpus.add(next(reversed(self._instances)))

    def _pending(self) -> list[Json]:
        return sorted(filter(_is_valid, self.unschedulable_pods), key=lambda pod: -requested(pod, "cpu"))

    def _state(self) -> Simulation:
        """controllers/state/statenode.go: until a node is initialised, its NodeClaim fills in the gaps."""
        nodes = self.nodes
        for name, instance in self._instances.items():
            claim = instance.pool.template(name)
            if instance.is_leaving:
                nodes.pop(name, None)
            elif name not in nodes:
                nodes[name] = claim
            elif name not in self._quiet_since:
                taints = [each for each in nodes[name]["spec"]["taints"] if each != NOT_READY]
                allocatable = claim["status"]["allocatable"] | nodes[name]["status"]["allocatable"]
                nodes[name] = nodes[name] | {
                    "spec": {"taints": taints},
                    "status": {"allocatable": allocatable},
                }
        state = Simulation(nodes.values(), self.bound_pods)
        state.counts = _is_active
        return state

    async def _disrupt(self) -> None:
        """controllers/disruption: empty nodes go together, any other alone. Each is validated later."""
        while True:
            candidates = [name for name in self._instances if self._may_go(name)]
            empty = [name for name in candidates if not any(map(_is_active, self._tenants(name)))]
            if not (chosen := empty or candidates[:1]):
                await asyncio.sleep(_POLLING_SECONDS)
                continue
            await asyncio.sleep(_VALIDATION_SECONDS)
            for name in filter(self._may_go, chosen):
                self._instances[name].is_leaving = True
                await self._set_taint(name, _TAINT, present=True)
                self._tasks.spawn(self._drain_and_delete(name, lambda pod: not _is_guarded(pod)))

    def _may_go(self, name: str) -> bool:
        now, node, pods = (
            time.monotonic(),
            self.nodes.get(name),
            list(filter(_is_active, self._tenants(name))),
        )
        if (
            node is None
            or self._instances[name].is_leaving
            or now < self._quiet_since.get(name, math.inf) + CONSOLIDATE_AFTER
            or now < self._nominated_until.get(name, 0)
            or any(map(_is_guarded, (node, *pods)))
        ):
            return False
        state = self._state()
        others = [each for each in state.nodes if each != name and each in self._quiet_since]
        return all(state.place(pod, others) for pod in pods)


def _is_active(pod: Json) -> bool:
    return not records.is_terminating(pod)


def _is_guarded(obj: Json) -> bool:
    return annotations_of(obj).get(_DO_NOT_DISRUPT) == "true"


def _is_valid(pod: Json) -> bool:
    """It ignores a pod that names a node."""
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {})
    return HOSTNAME not in pod["spec"].get("nodeSelector", {}) and not any(
        term.get("matchFields") or any(each["key"] == HOSTNAME for each in term.get("matchExpressions", ()))
        for term in required.get("nodeSelectorTerms", ())
    )
