"""ServiceAccounts with chosen rights."""

from collections.abc import Sequence

from dev.api import Api
from dev.objects import Json, manifest

RBAC = "rbac.authorization.k8s.io/v1"


async def cluster_role(api: Api, name: str, rules: Sequence[Json]) -> str:
    """A rule is of the core API group unless it names another."""
    await api.ensure(manifest(RBAC, "ClusterRole", name, rules=[{"apiGroups": [""], **r} for r in rules]))
    return name


async def grant(api: Api, role: str, subject: Json, namespace: str | None = None) -> None:
    """Binds a ClusterRole in one namespace, or in all."""
    kind = "RoleBinding" if namespace else "ClusterRoleBinding"
    links = {"subjects": [subject], "roleRef": {"kind": "ClusterRole", "name": role}}
    await api.ensure(manifest(RBAC, kind, f"{subject['name']}:{role}", namespace, **links))


async def account_token(api: Api, name: str, role: str | None = None, namespace: str | None = None) -> str:
    """Of a new account that has the ClusterRole in that namespace, or in all."""
    home = namespace or "kube-system"
    await api.ensure(manifest("v1", "ServiceAccount", name, home))
    if role:
        await grant(api, role, {"kind": "ServiceAccount", "name": name, "namespace": home}, namespace)
    return await api.service_account_token(name, home)
