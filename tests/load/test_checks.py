"""Each of the load test's checks catches the mistake that it is there for."""

import pytest

from loadtest import answers
from loadtest.books import Books, WrongAnswerError, over_bookings
from loadtest.workload import Demand, read_mix

HALF = Demand(1, 50)


def report(*shares, used=None, lock=None):
    """Node `n` with one card of 1000 MiB. Each share is (UID, MiB, cores)."""
    bookings = [
        {"uid": uid, "memory": mib, "cores": cores, "slots": 1, "state": "bound"}
        for uid, mib, cores in shares
    ]
    card = {"uuid": "c", "memory": 1000, "cores": 100, "slots": 10, "closed": None, "bookings": bookings}
    totals = {
        "usedMemory": sum(each["memory"] for each in bookings) if used is None else used,
        "usedCores": sum(each["cores"] for each in bookings),
        "usedSlots": len(bookings),
    }
    return {"name": "n", "lock": lock, "cards": [card | totals]}


@pytest.mark.parametrize(
    ("reply", "mistake"),
    [
        ({"Error": "not ready"}, "is an error"),
        ({"NodeNames": ["a", "a"], "FailedNodes": {"b": "full"}}, "twice"),
        ({"NodeNames": ["a", "b"], "FailedNodes": {"b": "full"}}, "twice"),
        ({"NodeNames": ["a", "c"]}, "not offered"),
        ({"NodeNames": ["a"], "FailedNodes": {"b": ""}}, "empty reason"),
        ({"NodeNames": ["a"]}, "every node"),
    ],
)
def test_a_malformed_filter_reply_is_wrong(reply, mistake):
    with pytest.raises(WrongAnswerError, match=mistake):
        answers.read_filter(reply, ["a", "b"])


def test_only_a_shortlist_may_leave_nodes_out():
    offered = [f"n{number}" for number in range(101)]
    assert answers.read_filter({"NodeNames": ["n7"]}, offered) == (["n7"], {})
    with pytest.raises(WrongAnswerError, match="every node"):
        answers.read_filter({"FailedNodes": {"n7": "full"}}, offered)


@pytest.mark.parametrize("scores", [{"a": 10}, {"a": 10, "b": 10}, {"a": 5, "b": 5}, {"a": 10, "b": 11}])
def test_scores_name_one_best_node(scores):
    with pytest.raises(WrongAnswerError, match="prioritize"):
        answers.read_top([{"Host": host, "Score": score} for host, score in scores.items()], ["a", "b"])


@pytest.mark.parametrize(
    ("passed", "is_due", "mistake"),
    [(["a", "b"], None, "several nodes"), (["a"], False, "not complete"), ([], True, "has started")],
)
def test_a_group_goes_whole_and_to_its_planned_nodes(passed, is_due, mistake):
    with pytest.raises(WrongAnswerError, match=mistake):
        answers.check_member(passed, is_due=is_due)


def test_a_pods_containers_are_counted_together():
    books = Books([report(("t", 100, 10))])
    assert books.has_cards_for("n", Demand(1, 50, more=(40,)))
    assert not books.has_cards_for("n", Demand(1, 50, more=(41,)))
    with pytest.raises(WrongAnswerError, match="other than it asked"):
        books.enter("p", Demand(1, 50, more=(40,)), report(("p", 500, 50)))


@pytest.mark.parametrize("tenant", [("t", 501, 0), ("t", 1, 51)])
def test_passing_a_full_card_is_wrong(tenant):
    with pytest.raises(WrongAnswerError, match="no room"):
        answers.check_passed(Books([report(tenant)]), HALF, ["n"])


def test_refusing_a_free_card_is_wrong_unless_its_node_was_changing():
    books, refused = Books([report(("t", 500, 50))]), {"n": "1/1 CardInsufficientMemory"}
    with books.changing("n"):
        asked_at = books.now()
        answers.check_refused(books, HALF, refused, asked_at)
    answers.check_refused(books, HALF, refused, asked_at)
    with pytest.raises(WrongAnswerError, match="has room"):
        answers.check_refused(books, HALF, refused, books.now())


@pytest.mark.parametrize(
    ("before", "given", "mistake"),
    [
        ([], [], "number of cards"),
        ([], [("p", 499, 50)], "other than it asked"),
        ([("t", 600, 0)], [("p", 500, 50)], "no room"),
    ],
)
def test_a_bound_pod_gets_what_it_asked_for_on_a_card_with_room(before, given, mistake):
    with pytest.raises(WrongAnswerError, match=mistake):
        Books([report(*before)]).enter("p", HALF, report(*before, *given))


def test_the_recount_finds_what_is_lost_left_or_miscounted():
    books, mine = Books([report()]), ("p", 500, 50)
    books.enter("p", HALF, report(mine))
    assert not books.differences([report(mine)])
    for wrong in (report(), report(mine, ("q", 1, 0)), report(mine, used=400), report(mine, lock={"x": 1})):
        assert books.differences([wrong])
    assert books.differences([])
    assert over_bookings([report(mine, ("q", 501, 0))])
    assert not over_bookings([report(mine, ("q", 500, 50))])


def test_a_missing_trace_is_named(tmp_path):
    mix = read_mix(tmp_path)
    assert mix.demands
    assert "built-in" in mix.source
