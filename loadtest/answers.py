"""What makes an extender's answer wrong. Each check raises `WrongAnswerError`."""

from dev.objects import Json
from loadtest.books import Books, WrongAnswerError
from loadtest.workload import Demand

FULL_ACCOUNT = 100
TOP_SCORE = 10
# Causes that lie outside the cards' amounts, such as CPU, a quota or another pod's `mutex` policy.
_BEYOND_THE_BOOKS = ("Node", "node unregistered", "ResourceQuota", "Exclusive")


def read_filter(reply: Json, offered: list[str]) -> tuple[list[str], dict[str, str]]:
    """The nodes passed, and the reasons for the others."""
    require_success(reply)
    passed = reply.get("NodeNames") or []
    refused = (reply.get("FailedNodes") or {}) | (reply.get("FailedAndUnresolvableNodes") or {})
    named = {*passed, *refused}
    if len(named) < len(passed) + len(refused):
        raise WrongAnswerError("filter names a node twice")
    if strangers := named.difference(offered):
        raise WrongAnswerError("filter names a node that was not offered", min(strangers))
    if not all(refused.values()):
        raise WrongAnswerError("filter gives an empty reason")
    if len(named) < len(offered) and (not passed or len(offered) <= FULL_ACCOUNT):
        raise WrongAnswerError("filter does not account for every node", f"{len(named)} of {len(offered)}")
    return passed, refused


def check_passed(books: Books, demand: Demand, passed: list[str]) -> None:
    for node in passed:
        if not books.has_cards_for(node, demand):
            raise WrongAnswerError("filter passes a node that has no room", f"{demand} on {node}")


def check_refused(books: Books, demand: Demand, refused: dict[str, str], asked_at: int) -> None:
    for node, reason in refused.items():
        judged = books.is_exact(node, asked_at) and not any(each in reason for each in _BEYOND_THE_BOOKS)
        if judged and books.has_cards_for(node, demand):
            raise WrongAnswerError("filter refuses a node that has room", f"{demand} on {node}: {reason}")


def keeps_room_for_others(report: Json, uid: str) -> bool:
    """Whether a node's report shows freed room that is offered to another waiting pod."""
    bookings = (each for card in report["cards"] for each in card["bookings"])
    return any(each["hold"] == "offered" and each["uid"] != uid for each in bookings)


def check_member(passed: list[str], *, is_due: bool | None) -> None:
    """`is_due` is None for the member that completes its group, which may or may not have room."""
    if len(passed) > 1:
        raise WrongAnswerError("filter passes several nodes for a group's member")
    if passed and is_due is False:
        raise WrongAnswerError("filter passes a member of a group that is not complete")
    if not passed and is_due:
        raise WrongAnswerError("filter refuses a member of a group that has started")


def read_top(reply: list[Json], passed: list[str]) -> str:
    scores = {each["Host"]: each["Score"] for each in reply}
    if scores.keys() != set(passed) or not all(0 <= score <= TOP_SCORE for score in scores.values()):
        raise WrongAnswerError(f"prioritize does not give each node a score from 0 to {TOP_SCORE}")
    top = [str(node) for node, score in scores.items() if score == TOP_SCORE]
    if len(top) != 1:
        raise WrongAnswerError("prioritize does not give one node the top score", f"{len(top)} have it")
    return top[0]


def require_success(reply: Json) -> None:
    if reply.get("Error"):
        raise WrongAnswerError("the reply is an error", reply["Error"])


def require_missing_pod(reply: Json) -> None:
    """A live cluster has none of the load test's pods."""
    if "no longer exists" not in reply.get("Error", ""):
        raise WrongAnswerError("bind does not say that the pod is missing", str(reply))
