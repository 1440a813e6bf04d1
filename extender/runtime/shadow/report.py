"""What `GET /api/v1/shadow` returns."""

from typing import Literal

import msgspec

from extender.simulation.outcome import Outcome

Finding = Literal[
    "agreed",
    "tie",
    "differentNode",
    "differentCards",
    "differentAmounts",
    "wouldRefuse",
    "couldPlace",
    "wouldPreempt",
]


class Comparison(msgspec.Struct, rename="camel", frozen=True):
    # NAMESPACE/NAME
    pod: str
    scheduler: str
    # Seconds since 1970.
    time: float
    finding: Finding
    actual: Outcome
    shadow: Outcome
    # The pods that would have been evicted for the shadow's outcome.
    victims: list[str]


class ShadowReport(msgspec.Struct, rename="camel", frozen=True):
    # When the shadow began to compare, in seconds since 1970.
    since: float
    compared: int
    # Every finding, zeros included. They sum to `compared`.
    findings: dict[Finding, int]
    # The latest comparisons that neither agreed nor tied, newest first.
    differences: list[Comparison]
