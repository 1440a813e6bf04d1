"""Traces in the format of Alibaba's 2023 GPU cluster trace, as nodes and pods."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import msgspec

from extender.devices import hami
from extender.model import kube
from extender.model.errors import InputError, quoted
from extender.model.limits import MAX_CARD_AMOUNT, MAX_CARDS_PER_NODE
from extender.model.node import Card, NodeFacts
from extender.model.request import CardFilter
from extender.model.settings import ResourceNames, Settings
from extender.simulation.table import Row, Warn, ignore, read_rows

_NAMES = ResourceNames()
# A trace's card has one unit of memory per thousandth, so no share is rounded.
MILLI = 1000
_NO_LIMIT = MAX_CARD_AMOUNT
# Annotations list cards and models with these between them.
_NO_SEPARATORS = str.maketrans(",:;[", "____")
_POD_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_SUM_ROWS = ("total", "totals", "grand total", "sum")
# Some 300 years, so that Unix seconds pass and milliseconds do not.
_LATEST_TIME = 10**10
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}
_TIME_COLUMNS = ("creation_time", "deletion_time")
_ALIBABAS_OTHER_COLUMNS = ("qos", "pod_phase", "scheduled_time")
_MODELS_NAMED = 10


class Shape(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """What a pod of a trace asks for."""

    cpu: int
    memory: int
    cards: int
    # Thousandths of each card.
    share: int
    # Empty where any will do.
    models: tuple[str, ...] = ()

    @property
    def gpu(self) -> int:
        return self.cards * self.share


class Traits(msgspec.Struct, frozen=True, gc=False):
    """The columns that only `simulate` reads."""

    group: str = ""
    namespace: str = "default"
    priority: int = 0
    # Seconds from its start.
    deadline: int | None = None
    movable: bool = False


class TracePod(msgspec.Struct, frozen=True, gc=False):
    name: str
    shape: Shape
    created: int = 0
    # None for a pod that never ends.
    deleted: int | None = None
    traits: Traits = Traits()


_NO_TRAITS = Traits()


def parse_nodes(content: bytes) -> list[NodeFacts]:
    rows = read_rows(content, ("sn", "cpu_milli", "memory_mib", "gpu", "model"))
    nodes = [
        trace_node(
            name,
            row.number("cpu_milli"),
            row.number("memory_mib"),
            row.number("gpu", MAX_CARDS_PER_NODE),
            row.text("model"),
        )
        for name, row in _named(rows, "sn")
    ]
    if not any(node.cards for node in nodes):
        raise InputError("it lists no node with a GPU")
    return nodes


def trace_node(name: str, cpu: int, memory: int, cards: int, model: str) -> NodeFacts:
    prefix = name.translate(_NO_SEPARATORS)
    return NodeFacts(
        name,
        allocatable={"cpu": cpu, "memory": memory, "pods": _NO_LIMIT, _NAMES.count: cards * _NO_LIMIT},
        cards=tuple(Card(f"{prefix}/{at}", at, _exact(model), MILLI, 0, _NO_LIMIT) for at in range(cards)),
    )


def parse_pods(
    content: bytes,
    *,
    timed: bool = False,
    traits: bool = False,
    nodes: Sequence[NodeFacts] = (),
    warn: Warn = ignore,
) -> list[TracePod]:
    """In file order. The times are read only if `timed`, and `traits` need them."""
    required = _POD_COLUMNS + (_TIME_COLUMNS if timed else ())
    optional = ("gpu_spec", *(Traits.__struct_fields__ if traits else ()))
    unused = (*_TIME_COLUMNS, *Traits.__struct_fields__, *_ALIBABAS_OTHER_COLUMNS)
    pods, first_lines = [], dict[str, int]()
    for name, row in _named(read_rows(content, required, optional, unused=unused, warn=warn), "name"):
        shape, times = _shape(row), _times(row) if timed else (0, None)
        pods.append(TracePod(name, shape, *times, _traits(row) if traits else _NO_TRAITS))
        for model in shape.models if shape.cards else ():
            first_lines.setdefault(model, row.line)
    if nodes:
        _name_unknown_models(first_lines, nodes, warn)
    if not pods:
        raise InputError("it lists no pod")
    return pods


def _name_unknown_models(first_lines: dict[str, int], nodes: Sequence[NodeFacts], warn: Warn) -> None:
    """No error, since a trace may be tried on nodes other than its own."""
    present = {card.model for node in nodes for card in node.cards}
    choice = ", ".join(quoted(model[1:-1]) for model in sorted(present)[:_MODELS_NAMED])
    for model in [model for model in first_lines if _exact(model) not in present][:_MODELS_NAMED]:
        warn(
            f"line {first_lines[model]}: gpu_spec names {quoted(model)}, which no node has; "
            f"they have {choice}. Put | between several models"
        )


def settings_for_traces(settings: Settings) -> Settings:
    """A trace's pods and nodes are made here, under HAMi's own names and units."""
    return msgspec.structs.replace(settings, resource_names=_NAMES, memory_factor=1, stock_node_selector=None)


def as_pod(pod: TracePod) -> kube.Pod:
    """Its UID is its name."""
    spec, annotations = _manifest(pod.shape)
    return kube.Pod(kube.Metadata(pod.name, "trace", pod.name, annotations=annotations), spec)


@lru_cache(maxsize=4096)
def _manifest(shape: Shape) -> tuple[kube.PodSpec, dict[str, str]]:
    limits: dict[str, kube.Quantity] = {"cpu": f"{shape.cpu}m", "memory": shape.memory}
    if shape.cards:
        limits |= {_NAMES.count: shape.cards, _NAMES.memory: shape.share, _NAMES.cores: 0}
    annotations = {hami.USE_MODELS: ",".join(map(_exact, shape.models))} if shape.models else {}
    return kube.PodSpec(containers=(kube.Container("main", kube.Resources(limits)),)), annotations


def model_filter(shape: Shape) -> CardFilter | None:
    return CardFilter(use_models=tuple(map(_exact, shape.models))) if shape.models else None


def _exact(model: str) -> str:
    """Card filters match substrings, and a trace's A10 must not match its A100."""
    return f"<{model.upper().translate(_NO_SEPARATORS)}>"


def _named(rows: Iterator[Row], column: str) -> Iterator[tuple[str, Row]]:
    lines: dict[str, int] = {}
    for row in rows:
        name = row.text(column)
        if not name:
            raise row.error(f"{column} is empty")
        if name.lower().rstrip(":") in _SUM_ROWS:
            raise row.error(f"{quoted(name)} looks like a spreadsheet's sum; remove the row, or rename it")
        if lines.setdefault(name, row.line) != row.line:
            raise row.error(f"{quoted(name)} is on line {lines[name]} too")
        yield name, row


def _shape(row: Row) -> Shape:
    cards, share = row.number("num_gpu", MAX_CARD_AMOUNT), row.number("gpu_milli", MILLI)
    if bool(cards) != bool(share):
        raise row.error(f"num_gpu is {cards} and gpu_milli is {share}; both must be 0, or neither")
    models = {model.strip().upper() for model in row.text("gpu_spec").split("|")} - {""}
    return Shape(row.number("cpu_milli"), row.number("memory_mib"), cards, share, tuple(sorted(models)))


def _times(row: Row) -> tuple[int, int | None]:
    created = row.number("creation_time")
    deleted = row.number("deletion_time") if row.text("deletion_time") else None
    if deleted is not None and deleted < created:
        raise row.error(f"deletion_time {deleted} is before creation_time {created}")
    return created, deleted


def _traits(row: Row) -> Traits:
    for column in filter(row.text, _TIME_COLUMNS):
        row.number(column, _LATEST_TIME)
    if (movable := _FLAGS.get(row.text("movable").lower())) is None:
        raise row.error(f"movable is {quoted(row.text('movable'))}; write true or false")
    deadline = row.number("deadline", _LATEST_TIME) if row.text("deadline") else None
    priority = row.signed_number("priority", 2**31 - 1) if row.text("priority") else 0
    # A pod that is over at once still has a deadline.
    return Traits(
        row.text("group"),
        row.text("namespace") or "default",
        priority,
        None if deadline is None else max(1, deadline),
        movable,
    )
