"""What an autoscaler has been asked for, in words."""

from extender.engine.events import ScaleUp
from extender.engine.view import EngineView
from extender.explain.reports import Asked
from extender.model.kube import format_time
from extender.model.words import counted, listed


def asked_report(scale_up: ScaleUp, starts: list[str]) -> Asked:
    count = scale_up.missing + len(scale_up.starting)
    return Asked(scale_up.pool, count, format_time(scale_up.since), list(scale_up.starting), starts)


def scale_up_for(engine: EngineView, uid: str) -> str | None:
    """Which nodes are coming for the pod and the others that wait, or why none is."""
    if (scale_up := engine.scale_ups.by_uid.get(uid)) is None:
        return engine.scale_ups.setbacks.get(uid)
    asked = asked_report(scale_up, [])
    starting = f" {listed(asked.starting)} {'is' if len(asked.starting) == 1 else 'are'} starting."
    said = f"{counted(asked.count, 'node')} of pool {asked.pool}, asked for since {asked.since}."
    return f"The autoscaler has yet to give {said}{starting * bool(asked.starting)}"


def setbacks(engine: EngineView) -> list[str]:
    return list(dict.fromkeys(engine.scale_ups.setbacks.values()))
