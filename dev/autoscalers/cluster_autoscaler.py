"""A stand-in for Cluster Autoscaler, written from the source of 1.36.1.

Left out: disruption budgets, expanders other than the pools' order, and machines that never register.
"""

import asyncio
import copy
import time
from collections.abc import Sequence

from dev import records
from dev.api import Api
from dev.autoscalers.interface import Pace, Pool
from dev.autoscalers.stand_in import Simulation, StandIn, age_of, has_gpus, has_started, is_daemon, requested
from dev.objects import GPU, HOSTNAME, Json, annotations_of

# Seconds. The real program takes the same as --FLAG=Ns.
FLAGS = {
    "scan-interval": 1,
    "scale-down-unneeded-time": 10,
    "scale-down-delay-after-add": 5,
    "unremovable-node-recheck-timeout": 2,
    "node-delete-delay-after-taint": 1,
    "initial-node-group-backoff-duration": 20,
}
# No flag sets these: how long it waits for more pods, how long if one asks for a GPU, and how old a node
# must be to serve as its group's template.
_NEW_POD_SECONDS, _NEW_GPU_POD_SECONDS, _STABLE_SECONDS = 2, 30, 60
_EXPENDABLE_BELOW = -10
_GPU_THRESHOLD = 0.5
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_TAINT = "ToBeDeletedByClusterAutoscaler"


class ClusterAutoscaler(StandIn):
    pace = Pace(to_launch=_NEW_GPU_POD_SECONDS + 3, to_remove=22)

    def __init__(self, api: Api, pools: Sequence[Pool]) -> None:
        super().__init__(api, pools)
        # By pool: the last node that served as its template, with that node's daemons.
        self._examples: dict[str, tuple[Json, list[Json]]] = {}
        # By pool, and by node.
        self._backed_off_until: dict[str, float] = {}
        self._unneeded_since: dict[str, float] = {}
        self._unremovable_until: dict[str, float] = {}
        self._added_at = 0.0

    def _start(self) -> None:
        self._tasks.spawn(self._loop())

    async def _loop(self) -> None:
        while True:
            await asyncio.sleep(FLAGS["scan-interval"])
            self._run_once(time.monotonic())

    def _run_once(self, now: float) -> None:
        """core/static_autoscaler.go. A node whose GPUs are not yet allocatable counts as upcoming."""
        nodes = self.nodes
        upcoming = [
            each
            for name, each in self._instances.items()
            if not (each.is_leaving or (name in nodes and has_started(nodes[name]) and has_gpus(nodes[name])))
        ]
        for each in upcoming:
            nodes.pop(each.name, None)
        snapshot = Simulation(nodes.values(), filter(_counts, self.bound_pods))
        self._note_examples(snapshot)
        for each in upcoming:
            self._add_template(snapshot, each.pool, f"upcoming-{each.name}")
        # core/podlistprocessor/filter_out_schedulable.go. The pods that fit stay in the snapshot.
        open_nodes = [name for name, each in snapshot.nodes.items() if not each["spec"].get("unschedulable")]
        pending = sorted(filter(_counts, self.unschedulable_pods), key=lambda pod: -pod["spec"]["priority"])
        to_help = [pod for pod in pending if snapshot.place(pod, open_nodes) is None]
        is_waiting = bool(to_help) and _are_all_new(to_help)
        if to_help and not is_waiting:
            self._scale_up(snapshot, to_help, now)
        self._find_unneeded(snapshot, list(nodes), now)
        if not is_waiting and now >= self._added_at + FLAGS["scale-down-delay-after-add"]:
            for name, since in self._unneeded_since.items():
                if now >= since + FLAGS["scale-down-unneeded-time"]:
                    self._instances[name].is_leaving = True
                    self._tasks.spawn(self._remove(name))

    def _note_examples(self, snapshot: Simulation) -> None:
        for name, node in snapshot.nodes.items():
            if (each := self._instances.get(name)) and not each.is_leaving and age_of(node) > _STABLE_SECONDS:
                self._examples[each.pool.name] = node, list(filter(is_daemon, snapshot.on(name)))

    def _add_template(self, snapshot: Simulation, pool: Pool, name: str) -> None:
        """simulator/node_info_utils.go: a live node's daemons and labels are copied, but its host name."""
        node, daemons = copy.deepcopy(self._examples.get(pool.name) or (pool.template(name), []))
        node["metadata"]["name"] = node["metadata"]["labels"][HOSTNAME] = name
        snapshot.nodes[name] = node
        snapshot.placed += [(each, name) for each in daemons]

    def _scale_up(self, snapshot: Simulation, pods: list[Json], now: float) -> None:
        """estimator/binpacking_estimator.go: first fit, the largest first. One pool grows in one loop."""
        for pool in (each for each in self._pools if now >= self._backed_off_until.get(each.name, 0)):
            trial, new = copy.copy(snapshot), list[str]()
            trial.nodes, trial.placed = snapshot.nodes.copy(), snapshot.placed.copy()
            for pod in sorted(pods, key=lambda pod: -requested(pod, "cpu")):
                if trial.place(pod, new) is None and self._size(pool) + len(new) < pool.limit:
                    self._add_template(trial, pool, name := f"estimate-{len(new)}")
                    new += [name] * (trial.place(pod, [name]) is not None)
            if new and not pool.in_stock:
                self._backed_off_until[pool.name] = now + FLAGS["initial-node-group-backoff-duration"]
            elif new:
                self._added_at = now
                for _ in new:
                    self._launch(pool)
            if new:
                return

    def _find_unneeded(self, snapshot: Simulation, names: list[str], now: float) -> None:
        """core/scaledown/eligibility and planner. Of a GPU node, only the count of GPUs is looked at."""
        unneeded: list[str] = []
        for name in names:
            node, instance = snapshot.nodes[name], self._instances.get(name)
            if not instance or instance.is_leaving or annotations_of(node).get(_DISABLED) == "true":
                continue
            used = sum(requested(pod, GPU) for pod in snapshot.on(name)) / int(
                node["status"]["allocatable"][GPU]
            )
            if used > _GPU_THRESHOLD or now < self._unremovable_until.get(name, 0):
                continue
            pods, before = [each for each in snapshot.on(name) if not is_daemon(each)], snapshot.placed
            others = [each for each in names if each != name and each not in unneeded]
            if all(_may_drain(pod) and snapshot.place(pod, others) for pod in pods):
                unneeded.append(name)
            else:
                snapshot.placed = before
                self._unremovable_until[name] = now + FLAGS["unremovable-node-recheck-timeout"]
        self._unneeded_since = {name: self._unneeded_since.get(name, now) for name in unneeded}

    async def _remove(self, name: str) -> None:
        """core/scaledown/actuation: after the taint it looks at the pods again, and not at the annotation."""
        was_empty = not self._tenants(name)
        await self._set_taint(name, _TAINT, present=True)
        await asyncio.sleep(FLAGS["node-delete-delay-after-taint"])
        if any(was_empty or not _may_drain(pod) for pod in self._tenants(name)):
            await self._set_taint(name, _TAINT, present=False)
            self._instances[name].is_leaving = False
        else:
            await self._drain_and_delete(name, lambda _: True)


def _counts(pod: Json) -> bool:
    return bool(pod["spec"]["priority"] >= _EXPENDABLE_BELOW) and not (
        records.is_terminating(pod) and not records.node_of(pod)
    )


def _are_all_new(pods: list[Json]) -> bool:
    with_gpus = [age_of(each) for each in pods if requested(each, GPU)]
    return max(map(age_of, pods)) < _NEW_POD_SECONDS or max(with_gpus, default=1e9) < _NEW_GPU_POD_SECONDS


def _may_drain(pod: Json) -> bool:
    """simulator/drainability/rules"""
    is_replicated = any(each.get("controller") for each in pod["metadata"].get("ownerReferences", ()))
    return annotations_of(pod).get(_SAFE_TO_EVICT, str(is_replicated).lower()) == "true"
