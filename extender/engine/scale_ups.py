"""What the engine knows of the node pools: the nodes that were asked for, and for whom."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from extender.engine.cache.cache import Part
from extender.engine.decisions import NODES_ASKED_FOR, NODES_NOT_COMING, Decision
from extender.engine.events import NodesCounted, ScaleUp
from extender.engine.job import Job
from extender.model import kube
from extender.model.guards import is_pinned
from extender.model.pod import PodFacts
from extender.model.words import counted

# If no count has come for this long, moves and reclaims wait for the next one no more.
_COUNT_SECONDS = 120


@dataclass
class ScaleUps(Part):
    current: Sequence[ScaleUp] = ()
    # By pod UID, the scale-up that it waits for. The next three are as in `NodesCounted`.
    by_uid: Mapping[str, ScaleUp] = field(default_factory=dict)
    passed_over: Collection[str] = ()
    setbacks: Mapping[str, str] = field(default_factory=dict)
    kept: Collection[str] = ()
    # By node: when it was created.
    created: dict[str, float] = field(default_factory=dict)
    # The nodes that no autoscaler may remove.
    pinned: set[str] = field(default_factory=set)
    _counted_at: float = -math.inf

    def see_node(self, name: str, node: object, now: float) -> None:
        if not self._settings.node_pools:
            return
        meta = node.metadata if isinstance(node, kube.Node) else kube.Metadata()
        (self.pinned.add if is_pinned(meta.annotations) else self.pinned.discard)(name)
        if node is None:
            self.created.pop(name, None)
        elif name not in self.created:
            self.created[name] = min(now, kube.parse_time(meta.creation_timestamp) or now)

    def see(self, event: NodesCounted, now: float) -> None:
        before = {each.pool: each.missing for each in self.current}
        for each in event.scale_ups:
            new = self._waiting([uid for uid in each.pods if uid not in self.by_uid])
            if new and each.missing:
                message = f"asked the autoscaler for {counted(each.missing, 'node')} of pool {each.pool}"
                self._emit(Decision(NODES_ASKED_FOR, new, message, count=not before.get(each.pool)))
        news: dict[str, list[str]] = {}
        for uid, cause in event.setbacks.items():
            if cause != self.setbacks.get(uid):
                news.setdefault(cause, []).append(uid)
        known = set(self.setbacks.values())
        for cause, uids in news.items():
            self._emit(Decision(NODES_NOT_COMING, self._waiting(uids), cause, count=cause not in known))
        self.current, self.passed_over, self._counted_at = event.scale_ups, event.passed_over, now
        self.setbacks, self.kept = event.setbacks, event.kept
        self.by_uid = {uid: each for each in event.scale_ups for uid in each.pods}

    def awaits_node(self, job: Job, now: float) -> bool:
        """Whether a node is coming for the job, or the next count may ask for one."""
        is_counting = now < self._counted_at + _COUNT_SECONDS
        return is_counting and job.first.uid not in self.passed_over

    def _waiting(self, uids: list[str]) -> list[PodFacts]:
        return [entry.facts for entry in map(self._pending.get, uids) if entry]
