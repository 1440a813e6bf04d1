"""One log line for each decision."""

import logging

from extender.engine.decisions import Decision

log = logging.getLogger(__name__)


def log_decision(decision: Decision) -> None:
    if summary := decision.act.summary:
        act, pod = decision.act, next(iter(decision.pods), None)
        facts = {"pod": pod, "node": decision.node, "for": decision.for_whom, "detail": decision.message}
        facts |= {"event": act.event, "rule": act.rule}
        level = logging.INFO if pod or act.severity == "Normal" else logging.WARNING
        log.log(level, summary, extra={key: str(value) for key, value in facts.items() if value})
