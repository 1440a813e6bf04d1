"""The API's replies about teams, card-hours and evictions. Amounts are in cards."""

from extender.explain.reports import Report


class ModelUse(Report, frozen=True):
    # A key of the team's settings, or a model that it uses and that none of those names.
    model: str
    guarantee: float | None
    cap: float | None
    used: float
    # The part of that which no guarantee covers.
    borrowed: float
    # The most that its waiting jobs would take of the model.
    waiting: float


class TeamReport(Report, frozen=True):
    name: str
    namespaces: list[str]
    weight: float
    # The last is `all`.
    models: list[ModelUse]
    # MiB, from a ResourceQuota's annotation.
    guaranteed_memory: int | None
    # Card-hours, faded by `queue.halfLife`.
    past_use: float
    idle: float
    waiting_jobs: int
    # Its first job, and that one's place in the whole queue.
    next: str | None
    place: int | None


class IdlePod(Report, frozen=True):
    namespace: str
    pod: str
    team: str
    node: str
    cards: float
    # It may have been idle for longer.
    seconds: int


class TeamList(Report, frozen=True):
    stale: str | None
    # In the order of their turns.
    teams: list[TeamReport]
    problems: list[str]
    # The longest idle first. None while that is not known, and `idle_unknown` says why.
    idle: list[IdlePod] | None
    idle_unknown: str | None


class UsageReport(Report, frozen=True):
    # The first and the last day, in UTC.
    since: str
    until: str
    by: list[str]
    # Each has the `by` keys, and `cardHours`.
    rows: list[dict[str, str | float]]
    # Why the totals may be incomplete.
    note: str | None


class Eviction(Report, frozen=True):
    """One job's part in one decision."""

    time: str
    namespace: str
    pods: list[str]
    # As `KIND NAME`, where the pods were placed together.
    job: str | None
    nodes: list[str]
    rule: str
    # As `NAMESPACE/POD`.
    for_pod: str | None
    text: str
