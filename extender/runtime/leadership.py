"""Follows the Lease of the kube-scheduler in this pod, and says when that scheduler should give it up.

Only kube-scheduler can release its Lease, and only by stopping. Its liveness probe therefore asks
`why_step_down`. The restart takes the pod out of the webhook's Service for a moment, so it is asked
for only when a standby could do better. Ready standbys say so by renewing a second Lease.
"""

import logging
import math
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from extender.cluster.api import ApiError, Cluster
from extender.engine.engine import Role
from extender.model import kube
from extender.model.kube import Resource

log = logging.getLogger(__name__)

LEASES = Resource("apis/coordination.k8s.io/v1", "leases", "Lease")
STANDBY_SECONDS = 6


def standby_lease(name: str) -> str:
    return f"{name}.standby"


class _Spec(kube.Object, frozen=True):
    holder_identity: str = ""
    renew_time: str | None = None
    lease_duration_seconds: int = 0


class _Lease(kube.Object, frozen=True):
    spec: _Spec = msgspec.field(default_factory=_Spec)


class _Renewals:
    """Times a Lease by when it was seen to change, since its writer's clock may differ from ours."""

    def __init__(self) -> None:
        self._spec: _Spec | None = None
        self._held_until = -math.inf

    def see(self, spec: _Spec, now: float) -> None:
        if self._spec is not None and spec != self._spec:
            self._held_until = now + spec.lease_duration_seconds
        self._spec = spec

    def holder(self, now: float) -> str:
        """Empty unless the Lease is being renewed."""
        return self._spec.holder_identity if self._spec and now < self._held_until else ""


class Leadership:
    def __init__(
        self,
        cluster: Cluster,
        lease: tuple[str, str],
        hostname: str,
        role: Role,
        why_not_ready: Callable[[], str | None],
    ) -> None:
        """`lease` is a namespace and a name."""
        self._cluster = cluster
        self._namespace, self._name = lease
        self._standby_name = standby_lease(self._name)
        self._hostname = hostname
        self._role, self._why_not_ready = role, why_not_ready
        self._leaders, self._standbys = _Renewals(), _Renewals()
        # As of the last round that reached the API server: a leader that is cut off still steps down.
        self._has_successor = False

    def why_step_down(self) -> str | None:
        cause = self._why_not_ready()
        return f"{cause}, and a standby is ready" if cause and self._has_successor else None

    async def sync(self, now: float) -> None:
        """One round; `now` is monotonic. Raises `ApiError`."""
        try:
            self._leaders.see(await self._read(self._name), now)
        finally:
            # kube-scheduler calls itself HOSTNAME_UUID.
            self._set_active(self._leaders.holder(now).startswith(f"{self._hostname}_"))
        if self._role.active:
            self._standbys.see(await self._read(self._standby_name), now)
            self._has_successor = self._standbys.holder(now) not in ("", self._hostname)
        else:
            self._standbys, self._has_successor = _Renewals(), False
            if self._why_not_ready() is None:
                await self._offer_to_lead()

    def _set_active(self, active: bool) -> None:
        if active != self._role.active:
            log.info("this replica leads" if active else "this replica stands by")
            self._role.active = active

    async def _read(self, name: str) -> _Spec:
        try:
            return kube.decode(await self._cluster.get(LEASES, self._namespace, name), _Lease).spec
        except ApiError as error:
            if error.is_missing:
                return _Spec()
            raise

    async def _offer_to_lead(self) -> None:
        spec = {
            "holderIdentity": self._hostname,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "leaseDurationSeconds": STANDBY_SECONDS,
        }
        try:
            await self._cluster.patch(LEASES, self._namespace, self._standby_name, {"spec": spec})
        except ApiError as error:
            if not error.is_missing:
                raise
            lease = {"metadata": {"name": self._standby_name}, "spec": spec}
            await self._cluster.create(LEASES, self._namespace, lease)
