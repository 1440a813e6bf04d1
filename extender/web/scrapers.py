"""Asks Kubernetes whether the bearer of a token may read the series that name pods."""

import hashlib
import time
from typing import Any

import msgspec
from cachetools import TTLCache

from extender.cluster.api import ApiError, Cluster
from extender.cluster.reports import REPORTS
from extender.model import kube
from extender.model.errors import InputError, quoted
from extender.model.kube import Resource

_TOKEN_REVIEWS = Resource("apis/authentication.k8s.io/v1", "tokenreviews", "TokenReview")
_ACCESS_REVIEWS = Resource("apis/authorization.k8s.io/v1", "subjectaccessreviews", "SubjectAccessReview")
_BELIEVED_SECONDS = 60
# While Kubernetes cannot be asked, a scraper that was allowed this recently still is.
_REMEMBERED_SECONDS = 600
# Anyone can send a token, and must not be able to flood the API server through us.
_REVIEWS_PER_SECOND = 5


class _Status(kube.Object, frozen=True):
    authenticated: bool = False
    user: dict[str, Any] = msgspec.field(default_factory=dict)
    allowed: bool = False


class _Review(kube.Object, frozen=True):
    status: _Status = msgspec.field(default_factory=_Status)


class Scrapers:
    def __init__(self, cluster: Cluster, group: str) -> None:
        self._cluster, self._group = cluster, group
        self._right = f"the right to get {REPORTS}/metrics in the API group {group}"
        # By the token's digest, when it was last allowed.
        self._allowed = TTLCache[bytes, float](1000, _REMEMBERED_SECONDS, time.monotonic)
        self._recent = TTLCache[bytes, None](_REVIEWS_PER_SECOND, 1, time.monotonic)

    async def why_refused(self, authorization: str) -> str | None:
        """Takes the value of the Authorization header."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token.isascii():
            return f"they need a bearer token that has {self._right}"
        digest, now = hashlib.sha256(token.encode()).digest(), time.monotonic()
        allowed_at = self._allowed.get(digest)
        if allowed_at is not None and now < allowed_at + _BELIEVED_SECONDS:
            return None
        if digest in self._recent or len(self._recent) >= _REVIEWS_PER_SECOND:
            return None if allowed_at else "too many tokens have come to be checked; ask again in a second"
        self._recent[digest] = None
        try:
            cause = await self._review(token.strip())
        except (ApiError, InputError) as error:
            return None if allowed_at else f"the token cannot be checked: {quoted(error)}"
        if cause is None:
            self._allowed[digest] = now
        else:
            self._allowed.pop(digest, None)
        return cause

    async def _review(self, token: str) -> str | None:
        identity = await self._ask(_TOKEN_REVIEWS, {"token": token})
        if not identity.authenticated:
            return "Kubernetes does not know the token"
        user = dict(identity.user)
        name = user.pop("username", "")
        wanted = {"verb": "get", "group": self._group, "resource": REPORTS, "subresource": "metrics"}
        access = await self._ask(_ACCESS_REVIEWS, {**user, "user": name, "resourceAttributes": wanted})
        return None if access.allowed else f"{quoted(name)} lacks {self._right}"

    async def _ask(self, review: Resource, spec: dict[str, Any]) -> _Status:
        return kube.decode(await self._cluster.create(review, None, {"spec": spec}), _Review).status
