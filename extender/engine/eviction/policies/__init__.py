"""The reasons to evict, each a `Policy` of the one search."""

from extender.engine.eviction.policies.idle import Idle
from extender.engine.eviction.policies.move import Move
from extender.engine.eviction.policies.recall import Recall
from extender.engine.eviction.policies.reclaim import Reclaim
from extender.engine.eviction.policy import Policy

# Tried in this order for the jobs that wait. `Preempt` is not among them, as a refusal calls for it.
FOR_WAITING_JOBS: tuple[type[Policy], ...] = (Recall, Move, Idle, Reclaim)
