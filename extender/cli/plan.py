"""`plan`: what would let the waiting pods run."""

from collections.abc import Iterator

from extender.cli.client import AsJson, Client, asks_the_service
from extender.cli.screen import Line, show, show_json
from extender.explain.reports import Asked, MoreNodes, MovePlan, Plan
from extender.model.words import counted, listed

# A plan yields to kube-scheduler's calls, so a busy service may take long.
_PATIENCE_SECONDS = 300


@asks_the_service
def plan(client: Client, as_json: AsJson = False) -> None:
    """Say which moves would let the waiting pods run, and how many more nodes the rest needs."""
    told = client.fetch("/api/v1/plan", Plan, _PATIENCE_SECONDS)
    if as_json:
        show_json(told)
    else:
        show(_lines(told))


def _lines(told: Plan) -> Iterator[Line]:
    if told.stale:
        yield [(told.stale, "bold yellow")]
    sections = {
        "Have room already": [listed(told.starting)] if told.starting else [],
        "Start soon, as deadlines end other pods": [
            f"{listed(each.pods)}: by {each.by}" for each in told.soon
        ],
        "Asked of the autoscaler": list(map(_asked, told.asked)),
        "Uncordon": [f"For {listed(each.pods)}: {listed(each.nodes)}" for each in told.uncordon],
        "Moves": list(map(_moves, told.moves)),
        "Nodes to add" + ", one of" * (len(told.nodes) > 1): list(map(_purchase, told.nodes)),
        "No node would help": [
            ": ".join(filter(None, [listed(each.pods), each.cause])) for each in told.unhelped
        ],
        "Also": told.notes,
    }
    filled = {title: texts for title, texts in sections.items() if texts}
    if not filled:
        yield [("No pod is waiting.", "")]
    for place, (title, texts) in enumerate(filled.items()):
        yield from [[]] * bool(place)
        yield [(title, "bold")]
        yield from ([(f"  - {text}", "")] for text in texts)


def _moves(plan: MovePlan) -> str:
    moves = ", ".join(f"{each.pod} from {each.source} to {each.to}" for each in plan.moves)
    return f"For {listed(plan.pods)}: move {moves}"


def _asked(nodes: Asked) -> str:
    text = f"{counted(nodes.count, 'node')} of pool {nodes.pool}, since {nodes.since}"
    text += f", for {listed(nodes.starts)}" * bool(nodes.starts)
    return f"{text}; starting: {listed(nodes.starting)}" if nodes.starting else text


def _purchase(nodes: MoreNodes) -> str:
    kind = f"of pool {nodes.pool}" if nodes.pool else f"like {nodes.like}"
    text = f"{counted(nodes.count, 'node')} {kind}, for {counted(nodes.pods, 'pod')}: {nodes.shape}"
    return f"{text}; not for {listed(nodes.leaves)}" if nodes.leaves else text
