"""The plan: what starts by itself, what moves would start, and the nodes that the rest needs."""

from collections.abc import Iterable, Sequence

from extender.engine.engine import Engine
from extender.engine.work import Work
from extender.explain.capacity.causes import causes_of
from extender.explain.capacity.model import Model, Waiter
from extender.explain.capacity.shapes import Purchase, describe_shape, find_shapes
from extender.explain.capacity.waiters import MOST_WAITERS, find_waiters
from extender.explain.nodes import domain_levels
from extender.explain.reports import MoreNodes, Move, MovePlan, Plan, Unhelped
from extender.ledger.allocation import Allocation
from extender.model.node import NodeFacts
from extender.model.pod import PodFacts
from extender.model.words import counted

_MOST_SHAPES = 24


def make_plan(engine: Engine, now: float) -> Work[Plan]:
    """It changes nothing in the engine."""
    waiters, model = (yield from find_waiters(engine, now)), Model(engine)
    if waiters.lacking_room:
        yield from model.copy_cluster()
    starting, rest, moves = list(waiters.held), [], []
    for member in (member for waiter in waiters.lacking_room for member in waiter.members):
        # It may have got its place while the cluster was copied.
        model.end(member.pod.uid)
        yield None
    for waiter in waiters.lacking_room:
        yield None
        if model.place(waiter):
            starting += waiter.pods
        elif (moved := _after_moves(engine, model, waiter)) is not None:
            moves.append(moved)
        else:
            rest.append(waiter)
    rules = {each for waiter in rest for each in waiter.rules}
    shapes = yield from find_shapes(model.ledger, rules, len(domain_levels(engine.settings)))
    nodes, helped, doubts = yield from _alternatives(model, shapes[:_MOST_SHAPES], rest)
    for waiter, cause in (yield from causes_of(model.ledger, shapes, rest, set(helped))).items():
        waiters.causes.setdefault(cause, []).extend(waiter.pods)
    notes = doubts + _notes(engine, moves, nodes, waiters.left_out, len(shapes) - _MOST_SHAPES)
    unhelped = [Unhelped(cause, _names(pods)) for cause, pods in waiters.causes.items()]
    return Plan(engine.role.stale, _names(starting), moves, nodes, unhelped, notes)


def _after_moves(engine: Engine, model: Model, waiter: Waiter) -> MovePlan | None:
    """Makes the moves that the queue found for it, if they still work after those for the pods ahead."""
    job, ledger = engine.queue.order.by_uid.get(waiter.pods[0].uid), model.ledger
    places = job.moves if job else []
    olds = [ledger.allocations[place.pod.uid] for place in places if place.pod.uid in ledger.allocations]
    if not places or len(olds) < len(places):
        return None
    model.drop(olds)
    made: list[Allocation] = []
    for place in places:
        if (movable := engine.queue.running.movable.get(place.pod.uid)) and model.has_room(
            place, movable.request
        ):
            model.put([place])
            made.append(place)
    if len(made) == len(places) and model.place(waiter):
        moves = [Move(str(old.pod), old.node, new.node) for old, new in zip(olds, places, strict=True)]
        return MovePlan(_names(waiter.pods), moves)
    model.drop(made)
    model.put(olds)
    return None


def _alternatives(
    model: Model, shapes: Sequence[NodeFacts], waiters: Sequence[Waiter]
) -> Work[tuple[list[MoreNodes], list[Waiter], list[str]]]:
    """Also gives the waiters that any shape helps, and notes. One that helps only some is a last resort."""
    tried, sure = [], {}
    for like in shapes if waiters else ():
        count, sure[like.name], helped = yield from Purchase(model, like).needed(waiters)
        tried += [(like, count, set(helped))] if helped else []
    helpable = [waiter for waiter in waiters if any(waiter in helped for _, _, helped in tried)]
    nodes = []
    for like, count, served in tried:
        pods = sum(len(waiter.pods) for waiter in served)
        leaves = _names(pod for waiter in helpable if waiter not in served for pod in waiter.pods)
        nodes.append(MoreNodes(like.name, count, describe_shape(like), count * len(like.cards), pods, leaves))
    nodes.sort(key=lambda each: (len(each.leaves), each.count, each.cards))
    nodes = [each for each in nodes if not each.leaves] or nodes
    doubts = [
        f"The count for {each.like} needs kube-scheduler to retry the pods in the queue's order. "
        f"{sure[each.like]} nodes are enough in any order."
        for each in nodes
        if sure[each.like] > each.count
    ]
    return nodes, helpable, doubts


def _notes(
    engine: Engine, moves: list[MovePlan], nodes: list[MoreNodes], pods: int, shapes: int
) -> list[str]:
    notes = []
    if moves and engine.settings.queue.moves != "evict":
        notes.append("The moves are only reported until the setting queue.moves is evict.")
    if nodes and nodes[0].leaves:
        notes.append("No one shape takes all of the pods. Add the nodes of one, then ask again.")
    if not engine.role.active:
        notes.append("This replica does not lead, so it knows of no holds or moves.")
    if pods:
        notes.append(
            f"It covers the first {MOST_WAITERS} pods and groups, and leaves out {counted(pods, 'pod')}."
        )
    if shapes > 0:
        notes.append(f"It tries the {_MOST_SHAPES} commonest shapes of node, and leaves out {shapes}.")
    return notes


def _names(pods: Iterable[PodFacts]) -> list[str]:
    return [str(pod) for pod in pods]
