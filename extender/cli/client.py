"""Finds a running service and reads its API. Every failure is one line that says where it looked."""

import inspect
import sys
from collections.abc import Callable
from functools import cached_property, wraps
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from extender.cli.addresses import AtAddress, NotInReachError, Reply, Source, cause_in
from extender.cli.terminal import printable
from extender.model.errors import InputError
from extender.model.kube import decode

if TYPE_CHECKING:
    from extender.cli.installs import Install

T = TypeVar("T")

LOCAL_URL = "http://127.0.0.1:8888"
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_PATIENCE_SECONDS = 30


class Client:
    """Its parameters are the flags of each command that `asks_the_service`."""

    def __init__(
        self,
        namespace: Annotated[
            str | None, typer.Option("--namespace", "-n", help="Ask as a viewer of this namespace.")
        ] = None,
        kubeconfig: Annotated[Path | None, typer.Option(help="Default: as in kubectl.")] = None,
        context: Annotated[str | None, typer.Option(help="Default: the kubeconfig's current one.")] = None,
        scheduler: Annotated[
            str | None,
            typer.Option(
                envvar="CARDLEDGER_SCHEDULER", help="Of several installs, that of this schedulerName."
            ),
        ] = None,
        url: Annotated[
            str | None,
            typer.Option(
                envvar="CARDLEDGER_URL", help="Ask the service at this address, not through a cluster."
            ),
        ] = None,
    ) -> None:
        self._namespace, self._url = namespace, url
        self._kubeconfig, self._context, self._scheduler = kubeconfig, context, scheduler
        self._install: Install | None = None

    @property
    def namespace(self) -> str:
        """Of a pod that is given with none."""
        return self._namespace or self.source.namespace

    @cached_property
    def source(self) -> Source:
        names_a_cluster = self._kubeconfig is not None or self._context is not None
        if self._url is not None and not names_a_cluster:
            return AtAddress(self._url)
        # Imported here so that a command with --url starts without Kubernetes' client.
        from extender.cli.installs import Install

        self._install = Install(self._namespace)
        try:
            self._install.find(self._kubeconfig, self._context, self._scheduler)
        except NotInReachError as error:
            if names_a_cluster or self._scheduler:
                raise
            return _local_service(error)
        return self._install

    def fetch(
        self, path: str, kind: type[T], patience: float = _PATIENCE_SECONDS, about: str | None = None
    ) -> T:
        """`about` is the namespace that the question is about, if it is about one."""
        return self._decoded(self.source.get(path, patience, about), kind)

    def close(self) -> None:
        if self._install is not None:
            self._install.close()

    def _decoded(self, reply: Reply, kind: type[T]) -> T:
        if reply.status != HTTPStatus.OK and (cause := cause_in(reply.body)):
            raise InputError(cause)
        try:
            if reply.status == HTTPStatus.OK:
                return decode(reply.body, kind)
        except InputError:
            pass
        raise InputError(f"{self.source} does not answer as cardledger does (HTTP {reply.status})")


def _local_service(no_cluster: NotInReachError) -> Source:
    local = AtAddress(LOCAL_URL)
    try:
        local.get("/healthz", _PATIENCE_SECONDS)
    except InputError as error:
        raise InputError(f"{no_cluster}; and {error}") from None
    if no_cluster.has_kubeconfig:
        print(f"cardledger: {printable(str(no_cluster))}; asking {local} instead", file=sys.stderr)
    return local


def asks_the_service(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags of a `Client`, and that client as its first argument."""
    flags = inspect.signature(Client).parameters
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def run(**given: Any) -> None:
        client = Client(**{name: given.pop(name) for name in flags})
        try:
            command(client, **given)
        finally:
            client.close()

    parameters = [*own, *flags.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
