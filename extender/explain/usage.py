"""Card-hours by day, in the form in which they are stored, and the answers to `usage`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from typing import Annotated, Any, Literal

import msgspec

from extender.engine.work import Work
from extender.explain.privacy import Viewer
from extender.explain.team_reports import UsageReport
from extender.model.errors import InputError, quoted
from extender.model.packed import packed, unpacked
from extender.model.record import Time

DAY = 86_400
KEPT_DAYS = 400
COLUMNS = ("team", "namespace", "model", "day")
# No team, namespace or model has such a name.
OTHERS = "all others"
# A day takes no more than this, so that a month fits one ConfigMap. That is some 2,000 accounts.
DAY_BYTES = 32_000
_EPOCH = date(1970, 1, 1)

# A team, a namespace and a card model.
Account = tuple[str, str, str]
Row = dict[str, str | float]
# By the value of the first column: the same for the next, or at the last the seconds.
_Sums = dict[str, Any]
_Seconds = Annotated[float, msgspec.Meta(ge=0)]


class Day(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    version: Literal[1]
    # From 1970, in UTC.
    day: int
    seconds: list[tuple[str, str, str, _Seconds]]
    # While the day lasts: how far it has been counted, and each team's faded card-seconds at that time.
    counted_to: Time = 0
    past_use: dict[str, _Seconds] = {}

    @property
    def by_account(self) -> dict[Account, float]:
        return {(team, namespace, model): seconds for team, namespace, model, seconds in self.seconds}


def packed_day(day: Day, seconds: Mapping[Account, float], most_bytes: int) -> bytes:
    """The day with these seconds. Of too many accounts the smallest lose their names; no sum changes."""
    accounts, named = sorted(seconds, key=seconds.__getitem__, reverse=True), len(seconds)
    while True:
        folded = defaultdict[Account, float](float)
        for place, account in enumerate(accounts):
            folded[account if place < named else _unnamed(account, wholly=not named)] += seconds[account]
        rows = [(*account, round(amount, 3)) for account, amount in sorted(folded.items())]
        content = packed(msgspec.structs.replace(day, seconds=rows))
        if len(content) <= most_bytes or not named:
            return content
        named = named * 3 // 4


def _unnamed(account: Account, *, wholly: bool) -> Account:
    """A team of the settings keeps its name, as there are few of those."""
    team, namespace, model = account
    return (OTHERS,) * 3 if wholly else (OTHERS if team == namespace else team, OTHERS, model)


def date_of(day: int) -> str:
    return (_EPOCH + timedelta(day)).isoformat()


def read_day(name: str, text: str, now: float) -> int:
    """A date, or the day that it was so many hours, days or weeks ago."""
    if ago := re.fullmatch("([0-9]{1,5})([hdw])", text):
        return int((now - int(ago[1]) * {"h": 3600, "d": DAY, "w": 7 * DAY}[ago[2]]) // DAY)
    try:
        return day_of(date.fromisoformat(text))
    except ValueError:
        raise InputError(
            f"{name} is {quoted(text)}; write a date such as 2030-01-31, or 12h, 30d or 4w"
        ) from None


def read_columns(text: str) -> list[str]:
    columns = list(dict.fromkeys(each.strip().lower() for each in text.split(",")))
    if not set(columns) <= set(COLUMNS):
        raise InputError(f"by is {quoted(text)}; choose from {', '.join(COLUMNS)}, with commas between")
    return columns


def day_of(when: date) -> int:
    return (when - _EPOCH).days


class DailyTotals:
    def __init__(self) -> None:
        self.closed: dict[int, bytes] = {}
        self.day = 0
        self.today: dict[Account, float] = {}
        # Why they may be incomplete.
        self.note: str | None = (
            "They count from this process's start: without --leader-lease nothing is stored."
        )

    def add(self, day: int, seconds: Mapping[Account, float]) -> None:
        """Where there is no record to read them from."""
        if day > self.day:
            self.closed = {each: content for each, content in self.closed.items() if each >= day - KEPT_DAYS}
            self.closed[self.day] = packed_day(Day(1, self.day, []), self.today, DAY_BYTES)
            self.day, self.today = day, {}
        for account, more in seconds.items():
            self.today[account] = self.today.get(account, 0) + more

    def report(
        self, first: int, last: int, by: Sequence[str], viewer: Viewer, now: float
    ) -> Work[tuple[UsageReport, Iterator[Row]]]:
        """The rows come apart, and one by one: a year of many teams has hundreds of thousands."""
        if first > last:
            raise InputError("since is later than until, which is today unless it is given")
        first, last = max(first, int(now // DAY) - KEPT_DAYS), min(last, int(now // DAY))
        *outer, inner = (COLUMNS.index(each) for each in by)
        sums: _Sums = {}
        for day in range(first, last + 1):
            yield None
            if day == self.day:
                accounts = self.today.copy()
            else:
                accounts = unpacked(self.closed[day], Day).by_account if day in self.closed else {}
            text = date_of(day)
            for account, seconds in accounts.items():
                if seconds and viewer.sees(account[1]):
                    key, level = (*account, text), sums
                    for at in outer:
                        level = level.setdefault(key[at], {})
                    level[key[inner]] = level.get(key[inner], 0) + seconds
        head = UsageReport(date_of(first), date_of(max(first, last)), list(by), [], self.note)
        return head, _rows(sums, by, {})


def _rows(sums: _Sums, by: Sequence[str], start: Row) -> Iterator[Row]:
    for value in sorted(sums):
        if len(by) > 1:
            yield from _rows(sums.pop(value), by[1:], {**start, by[0]: value})
        else:
            yield {**start, by[0]: value, "cardHours": round(sums[value] / 3600, 6)}
