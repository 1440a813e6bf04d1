"""Only `extender/devices/` knows the kinds of card, and a new kind needs nothing outside it."""

import ast
from pathlib import Path

import pytest
from msgspec.structs import replace

import extender
from dev.objects import gpu_pod, node, with_metadata
from extender.devices import reading, sources
from extender.devices.allocator import Allocator, Search, unsuited
from extender.devices.hami.source import Hami
from extender.explain.nodes import card_reports
from extender.model.grants import CardUse, Grant
from extender.model.node import Card
from extender.model.refusal import Reason
from tests.unit.ledgers import hold, judge, placer_of

PACKAGE = Path(extender.__file__).parent
# What only one kind of card, or its uses, has.
FIELDS = {"in_units", "is_stock", "offered_as", "profiles", "instances", "counted", "stock_node_selector"}
NAMES = {"mig", "stock", "hami-mig", "pools", "shares"}
MODULES = ("extender.devices.hami.mig", "extender.devices.stock.allocator")
# They define those fields, or draw the API's reports.
EXEMPT = {"model/grants.py", "model/settings.py", "cli/usage_table.py"}
# `Allocator.is_additive` chooses between arithmetic and the general way, which gives the same answers.
SHORTCUTS = {"ledger/columns.py", "placement/pack/policy.py", "engine/reservations/blockers.py"}
SHORTCUTS |= {"engine/eviction/candidates.py", "placement/node_eviction.py"}


def questions(text, *, may_take_shortcuts=False):
    """The lines that import one kind's module, compare with its name, or decide by one of its fields."""
    fields, found = FIELDS if may_take_shortcuts else FIELDS | {"is_additive"}, set()
    for each in ast.walk(ast.parse(text)):
        if isinstance(each, ast.ImportFrom) and each.module.startswith(MODULES):
            found.add(each.lineno)
        if isinstance(each, ast.Compare):
            parts = (each.left, *each.comparators)
            found |= {part.lineno for part in parts if isinstance(part, ast.Constant) and part.value in NAMES}
        is_condition = isinstance(each, ast.BoolOp | ast.Compare | ast.UnaryOp | ast.comprehension)
        for condition in [each] if is_condition else filter(None, [getattr(each, "test", None)]):
            found |= {part.lineno for part in ast.walk(condition) if getattr(part, "attr", None) in fields}
    return sorted(found)


@pytest.mark.parametrize(
    "line",
    [
        "if node.is_stock: pass",
        "x = 1 if card.offered_as else 2",
        "x = all(use.instances for use in uses) and [1 for use in uses if use.instances]",
        "x = card.mode != 'mig'",
        "x = not node.allocator.is_additive",
        "from extender.devices.hami.mig.rule import MigCard",
    ],
)
def test_the_search_finds_a_question(line):
    assert questions(line) == [1]


def test_no_code_outside_devices_asks_what_kind_a_card_is():
    files = {str(path.relative_to(PACKAGE)): path for path in PACKAGE.rglob("*.py")}
    found = {
        name: questions(path.read_text(), may_take_shortcuts=name in SHORTCUTS)
        for name, path in files.items()
        if not name.startswith("devices/") and name not in EXEMPT
    }
    assert len(found) > 100
    assert {name: lines for name, lines in found.items() if lines} == {}


class FirstFit(Allocator, Search):
    """Whole cards in their order, with no lock and no record."""

    name = "first-fit"

    def __init__(self, grants=()):
        self._grants = grants

    def __iter__(self):
        yield self._grants

    @staticmethod
    def card_refusal(card, load, ask, request):
        return unsuited(card, ask, request) or (Reason.CARD_TAKEN if load.slots else None)

    def search(self, node, request):
        free = [each.uuid for each, load in zip(node.cards, node.loads, strict=True) if not load.slots]
        return FirstFit(self.named_grants(node, request, [free[: request.asks[0].count]]))

    def named_grants(self, node, request, names):
        (ask,) = request.asks
        return (Grant(ask.position, ask.role, tuple(CardUse(name, 1000, 100) for name in names[0])),)


class Labelled(Hami):
    name, allocators = "labelled", (FirstFit(),)

    def serves(self, labels, settings):
        return "cards" in labels

    def with_cards(self, facts, node):
        cards = (
            Card(f"{facts.name}-{at}", at, "X", 1000, 100, 1) for at in range(int(facts.labels["cards"]))
        )
        return replace(facts, cards=tuple(cards))


def test_a_new_kind_of_card_is_a_source_in_the_table(monkeypatch):
    for module in (sources, reading):
        monkeypatch.setattr(module, "SOURCES", (Labelled(), *sources.SOURCES[-2:]))
    monkeypatch.setitem(sources.ALLOCATORS, FirstFit.name, FirstFit())
    placer = placer_of(*(with_metadata(node(f"n{at}", 1000), labels={"cards": "3"}) for at in range(20)))

    held = [hold(placer, gpu_pod(name, 100), "n0") for name in "ab"]
    assert [each.uses for each in held] == [(CardUse(f"n0-{at}", 1000, 100),) for at in range(2)]
    assert hold(placer, gpu_pod("b", 100), "n0").uses == held[1].uses
    verdict = judge(placer, gpu_pod("pair", 100, gpus=2))
    assert len(verdict.passed) == 19
    assert verdict.refused == {"n0": "1/3 AllocatedCardsInsufficientRequest, 2/3 CardTaken"}
    state = placer.ledger.node("n0")
    assert [[each.pod for each in report.bookings] for report in card_reports(state)] == [["a"], ["b"], []]
    assert not state.allocator.needs_lock
    assert state.allocator.binding_annotations(None, "n0", held[0].grants, 0) == {}
