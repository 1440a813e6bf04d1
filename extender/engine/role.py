"""What this process may do just now. Whoever drives the engine keeps it up to date."""

from dataclasses import dataclass


@dataclass(slots=True)
class Role:
    shadow: bool = False
    # A standby or a shadow follows the cluster, and starts no write of its own accord.
    active: bool = True
    loaded: bool = False
    # Why the view of the cluster is not current.
    stale: str | None = None
