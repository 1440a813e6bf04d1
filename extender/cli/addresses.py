"""What a command needs of the service, and the plain way to get it: at an address."""

from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

import msgspec

from extender.model.errors import InputError, quoted
from extender.model.kube import decode

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Reply(NamedTuple):
    status: int
    body: bytes


class Source(Protocol):
    # The caller's own, as its kubeconfig has it.
    namespace: str

    def get(self, path: str, patience: float, about: str | None = None) -> Reply:
        """Raises `InputError` if nothing answers. Any thread may call it."""


class NotInReachError(InputError):
    """There is no cluster to ask, or no install in it."""

    def __init__(self, cause: str, *, has_kubeconfig: bool = True) -> None:
        super().__init__(cause)
        self.has_kubeconfig = has_kubeconfig


class _Failure(msgspec.Struct):
    error: str


def cause_in(body: bytes) -> str | None:
    """None unless it is a refusal of cardledger's own."""
    try:
        return decode(body, _Failure).error
    except InputError:
        return None


class AtAddress:
    namespace = "default"

    def __init__(self, url: str) -> None:
        whole = url if "://" in url else f"http://{url}"
        try:
            parts = urlsplit(whole)
            sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            sound = False
        if not sound or parts.query or parts.fragment or not url.isprintable() or " " in url:
            raise InputError(f"--url is {quoted(url)}; write an address such as http://127.0.0.1:8888")
        self._url = whole.rstrip("/")

    def __str__(self) -> str:
        return self._url

    def get(self, path: str, patience: float, about: str | None = None) -> Reply:
        # Imported here so that `serve` starts without them.
        from http.client import HTTPException
        from urllib.error import HTTPError, URLError
        from urllib.request import ProxyHandler, build_opener

        # As for kubectl, a proxy in the environment does not apply to a forwarded port.
        opener = build_opener(ProxyHandler({} if urlsplit(self._url).hostname in _LOOPBACK else None))
        try:
            try:
                with opener.open(self._url + path, timeout=patience) as response:
                    return Reply(response.status, response.read())
            except HTTPError as refusal:
                with refusal:
                    return Reply(refusal.code, refusal.read())
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            raise InputError(
                f"cannot read from {self}: {getattr(cause, 'strerror', None) or quoted(cause)}"
            ) from None
