"""A refusal is data until it is worded."""

from extender.model.refusal import Reason, Refusal


def test_equal_facts_make_equal_refusals():
    one, same, other = (Reason.NODE_TOO_FEW_CARDS.because("{} cards asked", count) for count in (4, 4, 8))
    assert {one, same, other} == {one, other}
    assert (str(one), str(other)) == tuple(f"NodeInsufficientDevice: {n} cards asked" for n in (4, 8))


def test_braces_in_a_users_text_stay_text():
    assert Reason.INVALID_REQUEST.because("it is '{0} {'").detail == "it is '{0} {'"
    assert Reason.INVALID_REQUEST.because("it is {}", "{0} {").detail == "it is {0} {"


def test_a_tally_is_sorted_as_text_and_leaves_zeros_out():
    counts = {Reason.CARD_MEMORY: 2, Reason.CARD_UNHEALTHY: 10, Reason.CARD_TYPE: 1, Reason.CARD_NUMA: 0}
    refusal = Refusal.of_cards(counts, 13)
    assert str(refusal) == "1/13 CardTypeMismatch, 10/13 CardNotHealth, 2/13 CardInsufficientMemory"
    assert refusal.reasons == (Reason.CARD_TYPE, Reason.CARD_UNHEALTHY, Reason.CARD_MEMORY)
