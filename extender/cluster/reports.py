"""Where an install's answers are found in Kubernetes' API. The chart has the same names."""

GROUP_SUFFIX = ".cardledger.io"
VERSION = "v1"
REPORTS = "reports"
NO_LEADER = "cardledger has no leader: the replicas that answer stand by"


def group_of(scheduler_name: str) -> str:
    return scheduler_name + GROUP_SUFFIX


def viewer_role(scheduler_name: str) -> str:
    return f"{group_of(scheduler_name)}:view"


def keeper_role(group: str) -> str:
    return f"{group}:api-service"


def reports_path(group: str, namespace: str | None = None) -> str:
    """A route's path follows it. So RBAC sees `/api/v1/…` as the resource `reports/v1`."""
    scope = "" if namespace is None else f"/namespaces/{namespace}"
    return f"/apis/{group}/{VERSION}{scope}/{REPORTS}"
