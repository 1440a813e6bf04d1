"""Teams' limits that the cluster does not bear out."""

from collections.abc import Iterator

from extender.check.findings import Finding, Subject
from extender.engine.work import finish
from extender.explain.team_problems import team_problems
from extender.ledger.ledger import Ledger

UNKNOWN_MODEL = Finding(
    "warning",
    "TeamModelUnknown",
    "These teams have a guarantee or a cap on a model that no card has, so it has no effect.",
    "Write a whole word of the model, such as H100.",
)
EXCEEDED = Finding(
    "warning",
    "GuaranteesExceedCluster",
    "More is guaranteed than the cluster has, so not every team can get its part at once.",
    "Lower the guarantees, or add nodes.",
)
IGNORED = Finding(
    "warning",
    "GuaranteeIgnored",
    "These namespaces have a guarantee on a ResourceQuota that would have no effect.",
    "Write it as MiB or as a size. For a namespace in a team, move it to the team's settings.",
)


def check_teams(ledger: Ledger) -> Iterator[Finding]:
    problems = finish(team_problems(ledger), 0)
    for finding in UNKNOWN_MODEL, EXCEEDED, IGNORED:
        yield from finding.about(
            Subject(
                f"Namespace {each.namespace}" if each.namespace else f"Team {each.team or '(all)'}", each.text
            )
            for each in problems
            if each.code == finding.code
        )
