"""The policies that a trace can be replayed under."""

import enum


class ReplayPolicy(enum.StrEnum):
    BINPACK = "binpack"
    SPREAD = "spread"
    PACK = "pack"
    # The published baselines, which the service does not offer.
    BESTFIT = "bestfit"
    FGD = "fgd"
