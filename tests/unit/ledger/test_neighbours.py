"""The index of nodes' labels follows the nodes."""

import random

from dev.objects import node
from tests.unit.ledgers import add, ledger_of


def test_only_changed_nodes_are_asked_again_and_earlier_answers_stay():
    chance, ledger, asked = random.Random(1), ledger_of(*(node(f"n{at}") for at in range(10))), []

    def is_red(facts):
        asked.append(facts.name)
        return facts.labels.get("colour") == "red"

    mask = ledger.neighbours.nodes_where("red", is_red)
    for _ in range(100):
        earlier, as_it_was, changed = mask, mask.tolist(), [f"n{chance.randrange(20)}" for _ in range(2)]
        for name in changed:
            if chance.random() < 0.3:
                ledger.remove_node(name)
            else:
                add(ledger, node(name, labels={"colour": chance.choice(("red", "blue"))}))
        asked.clear()
        mask = ledger.neighbours.nodes_where("red", is_red)
        assert set(asked) <= set(changed)
        assert mask.tolist() == [bool(each.facts and is_red(each.facts)) for each in ledger.nodes]
        assert earlier.tolist() == as_it_was
