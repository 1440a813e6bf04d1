"""Reads a running service's API. Every failure is one line that names the address."""

from http import HTTPStatus
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

import msgspec
import typer

from extender.model.errors import InputError, quoted
from extender.model.kube import decode

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8888"
Url = Annotated[
    str, typer.Option(envvar="CARDLEDGER_URL", help="The service: its main or its read-only listener.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_PATIENCE_SECONDS = 30
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class _Failure(msgspec.Struct):
    error: str


def fetch(url: str, path: str, kind: type[T], patience: float = _PATIENCE_SECONDS) -> T:
    status, body = _get(_checked(url), path, patience)
    try:
        reply = decode(body, kind) if status == HTTPStatus.OK else decode(body, _Failure)
    except InputError:
        raise InputError(f"{url} does not answer as cardledger does (HTTP {status}); check --url") from None
    if isinstance(reply, _Failure):
        raise InputError(reply.error)
    return reply


def _checked(url: str) -> str:
    whole = url if "://" in url else f"http://{url}"
    try:
        parts = urlsplit(whole)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or parts.query or parts.fragment or not url.isprintable() or " " in url:
        raise InputError(f"--url is {quoted(url)}; write an address such as {DEFAULT_URL}")
    return whole.rstrip("/")


def _get(url: str, path: str, patience: float) -> tuple[int, bytes]:
    # Imported here so that `serve` starts without them.
    from http.client import HTTPException
    from urllib.error import HTTPError, URLError
    from urllib.request import ProxyHandler, build_opener

    # As for kubectl, a proxy in the environment does not apply to a forwarded port.
    opener = build_opener(ProxyHandler({} if urlsplit(url).hostname in _LOOPBACK else None))
    try:
        try:
            with opener.open(url + path, timeout=patience) as response:
                return response.status, response.read()
        except HTTPError as refusal:
            with refusal:
                return refusal.code, refusal.read()
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        raise InputError(
            f"cannot read from {url}: {getattr(cause, 'strerror', None) or quoted(cause)}"
        ) from None
