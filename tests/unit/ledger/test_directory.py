"""Looking names up in their JSON gives what decoding them would, or declines."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dev.objects import node
from extender.ledger.directory import Directory
from extender.placement.candidates import Candidates
from tests.unit.ledgers import add, ledger_of

# Few letters, so that names are often nearly alike.
plain_names = st.text("ab-.1", min_size=1, max_size=40)
odd_names = st.text('ab", \\[]\0é', max_size=9)


def directory_of(names):
    return Directory({name: 2 * place + 1 for place, name in enumerate(names)})


@given(st.lists(plain_names, min_size=1, unique=True), st.data(), st.sampled_from([",", ", "]))
def test_known_names_are_always_found(known, data, separator):
    asked = data.draw(st.lists(st.sampled_from(known), min_size=1))
    directory = directory_of(known)
    listing = directory.look_up(json.dumps(asked, separators=(separator, ":")).encode())
    assert listing.rows.tolist() == [directory.rows[name] for name in asked]
    assert (list(listing), len(listing), listing[-1]) == (asked, len(asked), asked[-1])
    assert [name in listing for name in [*known, "stranger"]] == [name in asked for name in known] + [False]


@given(st.lists(plain_names | odd_names, unique=True), st.data(), st.sampled_from([None, 1]))
def test_any_other_array_is_declined_or_read_right(known, data, indent):
    others = plain_names | odd_names | st.none() | st.integers() | st.lists(odd_names)
    asked = data.draw(st.lists(st.sampled_from(known or ["a"]) | others, max_size=4))
    listing = directory_of(known).look_up(json.dumps(asked, indent=indent).encode())
    assert listing is None or (list(listing) == asked and set(asked) <= set(known))


@pytest.mark.parametrize("text", [b"[]", b"null", b'""', b'{"a":"a"}', b'[["a"]]', b'["a",""]', b'["aa"]'])
def test_what_is_no_array_of_known_names_is_declined(text):
    assert directory_of(["a"]).look_up(text) is None


def test_names_that_share_a_slot_are_told_apart():
    names = [f"ip-10-0-{number // 250}-{number % 250}.compute.internal" for number in range(20_000)]
    directory = directory_of(names[::2])
    assert list(directory.look_up(msgspec.json.encode(names[-2::-2]))) == names[-2::-2]
    assert not any(directory.look_up(msgspec.json.encode([name])) for name in names[1:400:2])


def test_the_directory_follows_the_nodes():
    ledger = ledger_of(node("a"), node("b"))
    assert ledger.directory.look_up(b'["b","a"]')
    ledger.remove_node("a")
    assert ledger.directory.look_up(b'["b","a"]') is None
    add(ledger, node("c"))
    listing = ledger.directory.look_up(b'["c","b"]')
    assert Candidates(listing, ledger).keep() == Candidates(["b", "c"], ledger).keep()
